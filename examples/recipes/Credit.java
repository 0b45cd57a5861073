import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * The inbox and the outbox from Java, with JDBC. Run it as {@code Credit MESSAGE_ID ACCOUNT CENTS},
 * with JDBC_URL set.
 */
public final class Credit {
    private Credit() {}

    /** Credits an account once, announces that, and says whether the message was new. */
    static boolean credit(Connection connection, String messageId, String account, long cents) throws SQLException {
        connection.setAutoCommit(false);
        try (var claim = connection.prepareStatement("select where oncebox.claim('billing', ?)");
                var insert = connection.prepareStatement("insert into credits values (?, ?)");
                var stage = connection.prepareStatement("select oncebox.stage('account-credited', ?, ?)")) {
            // The claim is the transaction's first write. It returns a row only if the id is new.
            claim.setString(1, messageId);
            boolean isNew = claim.executeQuery().next();
            if (isNew) {
                insert.setString(1, account);
                insert.setLong(2, cents);
                insert.execute();
                stage.setString(1, account);
                stage.setString(2, Long.toString(cents));
                stage.execute();
            }
            connection.commit();
            return isNew;
        } catch (SQLException | RuntimeException error) {
            connection.rollback();
            throw error;
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
            boolean isNew = credit(connection, arguments[0], arguments[1], Long.parseLong(arguments[2]));
            System.out.println(isNew ? "new" : "duplicate");
        }
    }
}
