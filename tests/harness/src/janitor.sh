#!/bin/sh
# Cleans up after a program that has ended, however it ended.
# $1: the process group of its children. $2: its temporary folder.

trap '' HUP INT TERM
PATH=$PATH:/usr/bin:/bin
# Nothing is ever written to this pipe. The kernel closes it when the program is gone.
read -r _

# A Postgres backend leaves the process group, so the postmaster has to end it. An immediate
# shutdown does that, and frees the shared memory. A frozen backend must be thawed to notice.
for lock in "$2"/*/data/postmaster.pid; do
    read -r pid <"$lock" || continue
    grep -l "^PPid:[[:space:]]*$pid\$" /proc/[0-9]*/status | cut -d / -f 3 | while read -r backend; do
        kill -s CONT "$backend"
    done
    kill -s QUIT "$pid" && kill -s CONT "$pid"
done
for _ in $(seq 100); do
    ls "$2"/*/data/postmaster.pid || break
    sleep 0.1
done

kill -s KILL -- "-$1"

for note in "$2"/*.container; do
    read -r name <"$note" && docker rm --force --volumes "$name"
done

# A dying process may still add a file.
rm -rf "$2" || { sleep 1 && rm -rf "$2"; }
