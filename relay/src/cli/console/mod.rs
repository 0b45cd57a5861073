//! `oncebox console`.

mod login;

use std::net::SocketAddr;

use anyhow::Result;
use axum::http::request::Parts;
use oncebox_admin::console::{Console, SecretLink, Visitor};

use super::{connection::DatabaseArgs, fleet, kafka_args::KafkaArgs, listen, output::print};
use crate::Error;

const EXAMPLES: &str = "\
Without a login, it prints a link with a secret, and answers only those who have that.
Kafka is optional: only tracing, counting a rerun and some checks use it.

Examples:
  oncebox console
  oncebox console --allow-actions
  oncebox console --listen 0.0.0.0:8080 --host ops.example.com --secret-file /run/secrets/console";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The address to serve on. Any but loopback needs a login
    #[arg(
        long,
        env = "ONCEBOX_CONSOLE_LISTEN",
        default_value = "127.0.0.1:8080",
        value_name = "ADDR"
    )]
    listen: SocketAddr,
    /// A name by which browsers reach the console, besides localhost and that address. It needs a login
    #[arg(long = "host", env = "ONCEBOX_CONSOLE_HOSTS", value_delimiter = ',', value_parser = host_name, value_name = "NAME")]
    hosts: Vec<String>,
    /// Let visitors pause, retry, discard, reprocess and change timers
    #[arg(long, env = "ONCEBOX_CONSOLE_ALLOW_ACTIONS", value_parser = clap::builder::BoolishValueParser::new())]
    allow_actions: bool,
    /// Show nobody a payload or a header
    #[arg(long, env = "ONCEBOX_CONSOLE_NO_PAYLOADS", value_parser = clap::builder::BoolishValueParser::new())]
    no_payloads: bool,
    #[command(flatten)]
    login: login::Args,
    #[command(flatten)]
    kafka: KafkaArgs,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let login = args.login.choose(args.listen, database.actor())?;
    let needs_link = matches!(login, login::Login::Link(_));
    if needs_link && !args.hosts.is_empty() {
        let problem = "with --host, others reach the console through a proxy, so it needs a login: give --secret-file or --user-header";
        return Err(Error::settings(problem).into());
    }
    let asks = matches!(login, login::Login::Secret(_));
    let (acts, sees_payloads) = (args.allow_actions, !args.no_payloads);
    let identify = move |request: &Parts| {
        Some(
            Visitor::new(login.name(request)?)
                .may_act(acts)
                .may_see_payloads(sees_payloads),
        )
    };
    let console = match &database.outboxes {
        Some(file) => Console::for_fleet(fleet::admins(file, database, &args.kafka)?, identify),
        None => Console::new(database.admin_with_any(&args.kafka)?, identify),
    };
    let own_address = Some(args.listen.ip()).filter(|address| !address.is_unspecified());
    let hosts = args
        .hosts
        .into_iter()
        .chain(own_address.map(|address| address.to_string()));
    let mut console = hosts.fold(console, Console::host).asks_for_password(asks);

    let shutdown = crate::shutdown_signal();
    let listener = listen::bind(args.listen).await?;
    let address = listener.local_addr()?;
    if needs_link {
        let link = SecretLink::new(address);
        console = console.only_for(&link);
        print(format_args!("The console is at {link}"))?;
    } else {
        print(format_args!("The console is at http://{address}/"))?;
    }
    if !acts {
        print("It is read-only. Add --allow-actions to act from it.")?;
    }
    let service = console
        .router()
        .into_make_service_with_connect_info::<SocketAddr>();
    // An action that is cut off keeps its earlier steps, as a command's does.
    tokio::select! {
        result = axum::serve(listener, service) => Ok(result?),
        () = shutdown => Ok(()),
    }
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_name = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    match is_name
        || text
            .trim_matches(['[', ']'])
            .parse::<std::net::Ipv6Addr>()
            .is_ok()
    {
        true => Ok(text.to_owned()),
        false => Err(
            "give only a name or an address, such as ops.example.com, with no scheme, port or wildcard",
        ),
    }
}
