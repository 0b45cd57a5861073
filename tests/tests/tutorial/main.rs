//! Follows docs/tutorial.md as a reader would, with the page's own code and commands.

mod page;
mod terminal;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use oncebox_harness::{Process, eventually, free_port, scratch_folder};

use self::page::{Step, matches};
use self::terminal::Terminal;

const PAGE: &str = include_str!("../../../docs/tutorial.md");
/// The address that the page's service listens on. Something else may have it on this machine.
const ADDRESS: &str = "127.0.0.1:3000";
/// The command that the reader leaves running in a terminal of its own.
const SERVERS: &str = "cargo run --example servers";

#[tokio::test]
async fn the_tutorial_does_what_it_says() -> Result<()> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    let checkout = checkout.context("the tests are inside the checkout")?;
    // The page's `mktemp` makes its folder in here.
    let temporary = scratch_folder("tutorial")?;
    let terminal = Terminal::open(checkout, temporary.path())?;
    let page = PAGE.replace(ADDRESS, &format!("127.0.0.1:{}", free_port()?));

    let (mut servers, mut looks) = (None, 0);
    for step in page::steps(&page)? {
        let done = match step {
            Step::Save { path, code } => terminal.save(path, code).await,
            Step::Run { commands } => terminal.run(commands).await.map(drop),
            Step::Look { commands, output } if commands.starts_with(SERVERS) => {
                let (process, addresses) = start_servers(checkout, commands, output).await?;
                servers = Some(process);
                terminal.run(&addresses).await.map(drop)
            }
            Step::Look { commands, output } => {
                looks += 1;
                look(&terminal, commands, output).await
            }
        };
        if done.is_err() {
            eprintln!("{}", terminal.logs());
        }
        done?;
    }
    ensure!(
        servers.is_some() && looks > 0,
        "the page starts no servers, or shows no output"
    );
    Ok(())
}

/// Returns the running servers, and the line that the reader is told to paste.
async fn start_servers(checkout: &Path, commands: &str, line: &str) -> Result<(Process, String)> {
    let servers = Process::spawn("servers", terminal::bash(checkout).args(["-c", commands]))?;
    let addresses = || {
        let log = servers.log();
        let printed = log.lines().find(|printed| matches(line, printed));
        printed.map(str::to_owned)
    };
    let printed = || async { Ok(addresses().is_some()) };
    servers.wait_until("it prints addresses", printed).await?;
    let addresses = addresses().context("the addresses were just there")?;
    Ok((servers, addresses))
}

/// Repeats the commands until they print what the page shows, as the page tells its reader to.
async fn look(terminal: &Terminal, commands: &str, expected: &str) -> Result<()> {
    eventually(&format!("{commands}prints\n{expected}"), || async {
        let printed = terminal.run(commands).await?;
        ensure!(matches(expected, &printed), "it printed\n{printed}");
        Ok(true)
    })
    .await
}
