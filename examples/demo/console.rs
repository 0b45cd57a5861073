//! Serves the console for a small shop. The part to copy is how the router is mounted.

use anyhow::Result;
use oncebox_admin::{
    Admin,
    console::{Console, SecretLink, Visitor},
};
use oncebox_harness::{Kafka, Postgres};
use tokio::net::TcpListener;

use crate::shop::Shop;

pub(crate) async fn serve() -> Result<()> {
    eprintln!("Starting Postgres and Kafka. The first start downloads Kafka.");
    let (postgres, kafka) = tokio::try_join!(Postgres::shared(), Kafka::shared())?;
    let database = postgres.database().await?;
    let admin = Admin::builder(&database.url())
        .brokers(&kafka.brokers())
        .build()?;
    admin.acting_as("deploy").migrate().await?;
    let shop = Shop::open(&database, kafka).await?;

    let visitor = Visitor::new("you").may_see_payloads(true).may_act(true);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let link = SecretLink::new(listener.local_addr()?);
    let console = Console::new(admin, move |_request| Some(visitor.clone())).only_for(&link);
    println!("The console is at {link}");
    println!("Trace order-1003, or retry what has failed. Ctrl-C stops everything.");
    tokio::select! {
        result = shop.run() => result,
        result = axum::serve(listener, console.router()) => Ok(result?),
        result = tokio::signal::ctrl_c() => Ok(result?),
    }
}
