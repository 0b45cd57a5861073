-- What operators have done. Nothing prunes it, and only the functions `history_*` write to it.
create table oncebox.operator_history (
    id uuid primary key default gen_random_uuid(),
    began_at timestamptz not null default clock_timestamp(),
    -- Who the caller says it is. Postgres vouches only for the role.
    actor text,
    role text not null default session_user,
    action text not null,
    consumer text collate "C",
    selection json not null,
    reason text,
    count bigint not null default 0,
    -- False while the action runs, and for good if it failed or was killed.
    finished boolean not null default false
);
create index operator_history_by_time on oncebox.operator_history (began_at);
