drop function {schema}.grant_like;
