//! `--listen`: metrics and health over HTTP.

use std::{future::ready, net::SocketAddr, time::Duration};

use anyhow::Result;
use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;

use crate::{Error, Health};

const BUCKET_SECONDS: [f64; 14] = [
    0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0,
];
/// Samples pile up between scrapes unless they are folded into the buckets.
const FOLD_INTERVAL: Duration = Duration::from_secs(5);

/// What the routes tell of.
pub(super) trait Watched: Clone + Send + Sync + 'static {
    /// The body of `/health`, as `Err` if its status is to be 503.
    fn verdict(&self) -> Result<String, String>;
    /// Before each scrape.
    fn set_gauges(&self);
}

impl Watched for Health {
    fn verdict(&self) -> Result<String, String> {
        let role = if self.is_leader() {
            "leading"
        } else {
            "standing by"
        };
        self.problem().map_or(Ok(role.to_owned()), Err)
    }

    fn set_gauges(&self) {
        metrics::gauge!("oncebox_relay_healthy").set(u8::from(self.problem().is_none()));
    }
}

#[derive(Clone, clap::Args)]
#[group(id = "listening")]
pub(super) struct Args {
    /// Serve /metrics, /health and /live on this address, such as 0.0.0.0:9464
    #[arg(long, env = "ONCEBOX_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

impl Args {
    /// Runs `work`, serving meanwhile if asked to.
    pub(super) async fn serve_during(
        &self,
        health: impl Watched,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Some(address) = self.listen else {
            return work.await;
        };
        let listener = bind(address).await?;
        let recorder = PrometheusBuilder::new()
            .set_buckets(&BUCKET_SECONDS)?
            .install_recorder()?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics and health");

        let scrape = {
            let (recorder, health) = (recorder.clone(), health.clone());
            move || {
                health.set_gauges();
                (
                    [("content-type", "text/plain; version=0.0.4")],
                    recorder.render(),
                )
            }
        };
        let verdict = move || match health.verdict() {
            Ok(text) => (StatusCode::OK, text + "\n"),
            Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        };
        let routes = Router::new()
            .route("/metrics", get(move || ready(scrape())))
            .route("/health", get(move || ready(verdict())))
            .route("/live", get(async || "alive\n"));
        let fold = async {
            loop {
                tokio::time::sleep(FOLD_INTERVAL).await;
                recorder.run_upkeep();
            }
        };
        tokio::select! {
            result = work => result,
            result = axum::serve(listener, routes) => Ok(result?),
            never = fold => never,
        }
    }
}

pub(super) async fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| Error::settings(format!("cannot listen on {address}: {error}")))
}
