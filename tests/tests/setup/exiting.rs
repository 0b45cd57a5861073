//! A process may exit while librdkafka's threads still run.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{free_port, run};
use oncebox_relay::Relay;

const IN_CHILD: &str = "ONCEBOX_TEST_EXITING";

/// Stands for a thread that uses OpenSSL last of all. Exit handlers run in reverse order.
extern "C" fn use_openssl() {
    if openssl::rand::rand_bytes(&mut [0; 8]).is_err() {
        std::process::abort();
    }
}

/// It needs a process of its own, in which a Kafka client is the first to use OpenSSL.
#[tokio::test]
#[allow(unsafe_code, reason = "std has no exit handlers")]
async fn openssl_outlasts_the_exit_handlers() -> Result<()> {
    if std::env::var_os(IN_CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe()?);
        child.args(["--exact", "exiting::openssl_outlasts_the_exit_handlers"]);
        assert!(run(child.env(IN_CHILD, "1")).await?.contains("1 passed"));
        return Ok(());
    }
    // SAFETY: The handler is a plain function, which never unwinds.
    assert_eq!(unsafe { nix::libc::atexit(use_openssl) }, 0);
    let nowhere = format!("127.0.0.1:{}", free_port()?);
    Relay::builder(format!("postgres://u@{nowhere}/d?sslmode=disable"), nowhere).build()?;
    Ok(())
}
