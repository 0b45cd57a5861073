// The inbox and the outbox from Go, with pgx in any of its modes.
//
// Run it as `credit MESSAGE_ID ACCOUNT CENTS`, with DATABASE_URL set.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// credit credits an account once, announces that, and says whether the message was new.
//
// Each []byte has the cast ::bytea, and no string has. In the modes exec and simple_protocol, pgx
// does not tell Postgres which of the two it sends.
func credit(ctx context.Context, conn *pgx.Conn, messageID []byte, account string, cents int64) (bool, error) {
	payload, err := json.Marshal(cents)
	if err != nil {
		return false, err
	}
	var isNew bool
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// The claim is the transaction's first write.
		err := tx.QueryRow(ctx, "select oncebox.claim('billing', $1::bytea)", messageID).Scan(&isNew)
		if err != nil || !isNew {
			return err
		}
		if _, err := tx.Exec(ctx, "insert into credits values ($1, $2)", account, cents); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, "select oncebox.stage('account-credited', $1, $2::bytea)", account, payload)
		return err
	})
	return isNew, err
}

func main() {
	ctx := context.Background()
	cents, err := strconv.ParseInt(os.Args[3], 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
	isNew, err := credit(ctx, conn, []byte(os.Args[1]), os.Args[2], cents)
	if err != nil {
		log.Fatal(err)
	}
	if isNew {
		fmt.Println("new")
	} else {
		fmt.Println("duplicate")
	}
}
