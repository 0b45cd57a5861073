"""The inbox and the outbox from Python, with psycopg 3.

Run it as `credit.py MESSAGE_ID ACCOUNT CENTS`, with DATABASE_URL set.
"""

import os
import sys

import psycopg


def credit(
    connection: psycopg.Connection, message_id: str, account: str, cents: int
) -> bool:
    """Credits an account once, announces that, and says whether the message was new."""
    with connection.transaction():
        # The claim is the transaction's first write.
        claim = connection.execute("select oncebox.claim('billing', %s)", [message_id])
        if claim.fetchone() != (True,):
            return False
        connection.execute("insert into credits values (%s, %s)", [account, cents])
        connection.execute(
            "select oncebox.stage('account-credited', %s, %s)", [account, str(cents)]
        )
        return True


if __name__ == "__main__":
    # Without autocommit, the block above could be a mere savepoint in an older transaction.
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        is_new = credit(database, sys.argv[1], sys.argv[2], int(sys.argv[3]))
        print("new" if is_new else "duplicate")
