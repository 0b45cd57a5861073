-- Reading the arguments of the functions that applications call.

-- Refuses text in the form of a bytea. A driver that sends no types, such as pgx in two of its modes,
-- sends bytes so. Only the caller knows which of the two is meant.
create function {schema}.checked_text(value text, argument text) returns text
language plpgsql stable strict as $$
begin
    if starts_with(value collate "C", E'\\x') and octet_length(value) % 2 = 0 and value collate "C" ~ '^.x[0-9A-Fa-f]*$'
        and nullif(current_setting('oncebox.hex_is_text', true), '')::boolean is not true
    then
        raise invalid_parameter_value using message = format(
            E'the %s has come as text like \\x7b22, which is how some drivers send bytes: ', argument
        ) || case when argument in ('key', 'payload', 'message id')
            then 'for bytes, add the cast, as in $1::bytea. For such text, pass convert_to($1, ''UTF8'')'
            else 'for bytes, pass convert_from($1::bytea, ''UTF8''). For such text, first run `set local oncebox.hex_is_text = on`'
        end;
    end if;
    return value;
end $$;

-- A value's text under the default settings in UTC, so that a key or an id is the same in every session.
create function {schema}.text_of(value anyelement) returns text language plpgsql stable
set datestyle = iso set intervalstyle = postgres set timezone = 'UTC' set extra_float_digits = 1 set bytea_output = hex
as $$ begin return value::text; end $$;

-- A bytea as it is, and any other type as its text, in UTF-8. In plain SQL, the planner would try
-- the cast to bytea on any constant.
create function {schema}.bytes_of(value anyelement, argument text) returns bytea language plpgsql stable as $$
declare
    -- `coalesce` turns a domain into its base type.
    kind constant regtype := pg_typeof(coalesce(value, null));
begin
    if kind = 'bytea'::regtype then
        return value;
    end if;
    -- The usual types follow no setting, and are spared the cost of changing five.
    return convert_to({schema}.checked_text(case when kind = any ('{text,varchar,uuid,int4,int8,json,jsonb}'::regtype[])
        then value::text else {schema}.text_of(value) end, argument), 'UTF8');
end $$;
