-- A row for each table that schema 2 has added, through its own functions where it has one.
select oncebox.schedule('name-of-this-run-out', 'k', 'later', '2999-01-01', '{"h": "v"}', name => 'timer');
select oncebox.inbox_report('name-of-this-run', gen_random_uuid(), 'host', '0.1.0', '{name-of-this-run-in}', 'default',
    null, 60000, false, '{name-of-this-run-in:0}', 0, null, 'flowing', 0, null);
select oncebox.inbox_request_rerun('name-of-this-run', null, 'b', null, null, null, true, false, 'operator', '{}', 'a fix', null, null);
insert into oncebox.inbox_rerun_claim select id, 'handled', 0 from oncebox.inbox_rerun;
insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
values ('name-of-this-run', 'name-of-this-run-in', 0, gen_random_uuid(), 'deleted', 0, 1);
insert into oncebox.outbox_replay (last_number, topic) values (1, 'name-of-this-run-out');
