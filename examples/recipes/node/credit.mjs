// The inbox and the outbox from Node, with node-postgres.
//
// Run it as `node credit.mjs MESSAGE_ID ACCOUNT CENTS`, with DATABASE_URL set.

import process from "node:process";
import { Buffer } from "node:buffer";
import pg from "pg";

/**
 * Credits an account once, announces that, and says whether the message was new.
 *
 * Each Buffer has the cast `::bytea`, and no string has. Without it, Postgres refuses bytes that are not UTF-8.
 *
 * @param {pg.Pool} pool
 * @param {Buffer} messageId
 * @param {string} account
 * @param {number} cents
 * @returns {Promise<boolean>}
 */
async function credit(pool, messageId, account, cents) {
  // `pool.query` could give each statement another connection.
  const client = await pool.connect();
  try {
    await client.query("begin");
    // The claim is the transaction's first write. It returns a row only if the id is new.
    const claim = await client.query("select where oncebox.claim('billing', $1::bytea)", [messageId]);
    const isNew = claim.rowCount === 1;
    if (isNew) {
      const payload = Buffer.from(JSON.stringify(cents));
      await client.query("insert into credits values ($1, $2)", [account, cents]);
      await client.query("select oncebox.stage('account-credited', $1, $2::bytea)", [account, payload]);
    }
    await client.query("commit");
    client.release();
    return isNew;
  } catch (error) {
    // This closes the connection, which rolls back.
    client.release(true);
    throw error;
  }
}

const [messageId, account, cents] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, allowExitOnIdle: true });
const isNew = await credit(pool, Buffer.from(messageId), account, Number(cents));
process.stdout.write(isNew ? "new\n" : "duplicate\n");
