//! The shipped alerts and dashboard, against a real Prometheus that scrapes a relay and a consumer.

use std::{collections::BTreeSet, future::ready, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use oncebox_harness::{NewRecord, Process, eventually, free_port, run, scratch_folder};
use oncebox_inbox::{Consumer, Inbox};
use oncebox_outbox::{Event, Outbox};
use serde_json::Value;

use crate::rig::{Rig, http_get};

const ALERTS: &str = include_str!("../../../docs/deploy/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../docs/deploy/dashboard.json");
const REFERENCE: &str = include_str!("../../../docs/reference/metrics.md");

#[tokio::test]
async fn every_alert_is_quiet_when_all_is_well_and_fires_when_it_is_not() -> Result<()> {
    let mut promtool = Command::new("promtool");
    promtool.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/monitoring"));
    let output = run(promtool.args(["test", "rules", "alerts-test.yaml"]))
        .await
        .context("this needs the package prometheus")?;
    assert!(output.contains("SUCCESS"), "{output}");
    Ok(())
}

#[tokio::test]
async fn every_query_finds_real_data_and_every_metric_is_documented() -> Result<()> {
    let (relay_port, prometheus_port) = (free_port()?, free_port()?);
    let rig = Rig::new().await?;
    let _relay = rig.relay(&format!("--listen 127.0.0.1:{relay_port}"))?;
    let (folder, fleet_port) = (scratch_folder("prometheus")?, free_port()?);
    let list = folder.path().join("outboxes.toml");
    std::fs::write(
        &list,
        format!("fleet = '{}'", oncebox_harness::unique_name("watched")),
    )?;
    let _fleet = rig.relay(&format!(
        "--listen 127.0.0.1:{fleet_port} --outboxes {}",
        list.display()
    ))?;
    let kafka = rig.kafka;
    let (input, output) = (kafka.topic(1).await?, kafka.topic(1).await?);
    let handler_output = output.clone();

    let recorder = PrometheusBuilder::new().install_recorder()?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let service = listener.local_addr()?;
    let routes = axum::Router::new().route(
        "/metrics",
        axum::routing::get(move || ready(recorder.render())),
    );
    tokio::spawn(axum::serve(listener, routes).into_future());
    let inbox = Inbox::new(
        rig.database.pool(4),
        &oncebox_harness::unique_name("watched"),
    );
    let consumer = Consumer::builder(inbox, kafka.brokers())
        .topic(&input)
        .build(async move |tx, message| {
            // Partition 1 does not exist, so the relay holds that event.
            Outbox::new()
                .stage(
                    tx,
                    Event::new(&handler_output, "v").partition(message.json()?),
                )
                .await?;
            let soon = Event::new(&handler_output, "v")
                .key("timer")
                .after(Duration::ZERO);
            Outbox::new().schedule(tx, soon).await?;
            Outbox::new().cancel(tx, "none").await?;
            Ok(())
        })?;
    tokio::spawn(async move { consumer.run(std::future::pending::<()>()).await });
    let records = [("a", "0"), ("a", "0"), ("b", "1"), ("c", "not JSON")];
    kafka
        .produce(
            &input,
            records.map(|(id, payload)| NewRecord::new(payload).id(id)),
        )
        .await?;
    // Holding the event restarts the relay's work, so it may not count the first timers.
    rig.until("exists (select from oncebox.outbox_held_event)")
        .await?;
    kafka.wait_for_records(&output, 3).await?;
    rig.sql(&format!(
        "select oncebox.schedule('{output}', 'k', 'v', now())"
    ))
    .await?;

    let config = format!(
        "global: {{ scrape_interval: 500ms }}
scrape_configs: [{{ job_name: oncebox, static_configs: [{{ targets: ['127.0.0.1:{relay_port}', '127.0.0.1:{fleet_port}', '{service}'] }}] }}]"
    );
    std::fs::write(folder.path().join("prometheus.yml"), config)?;
    let mut command = Command::new("prometheus");
    command
        .current_dir(folder.path())
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus = Process::spawn(
        "prometheus",
        command.arg(format!("--web.listen-address=127.0.0.1:{prometheus_port}")),
    )?
    .quiet();
    let finds = async |query: &str| {
        let server = format!("http://127.0.0.1:{prometheus_port}");
        let answer = run(Command::new("promtool").args([
            "query",
            "instant",
            "--format=json",
            &server,
            query,
        ]))
        .await?;
        anyhow::Ok(serde_json::from_str::<Vec<Value>>(&answer)?)
    };

    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let panels = dashboard["panels"]
        .as_array()
        .context("the dashboard has panels")?;
    let queries = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array())
        .flatten()
        .filter_map(|target| target["expr"].as_str());
    let mut queries: Vec<_> = queries
        .map(|query| {
            query
                .replace("$__rate_interval", "5m")
                .replace("$job", ".*")
                .replace("$consumer", ".*")
        })
        .collect();
    ensure!(queries.len() >= panels.len());
    queries.extend(metric_names(ALERTS).into_iter().map(str::to_owned));
    queries.push("oncebox_inbox_messages_total{outcome='duplicate'} == 1".into());
    queries.push("oncebox_outbox_held_events == 1".into());
    queries.push("oncebox_relay_published_total > 0".into());
    queries.push("oncebox_relay_timers_fired_total > 0".into());
    for query in &queries {
        eventually(query, || async { Ok(!finds(query).await?.is_empty()) }).await?;
    }

    let documented = metric_names(REFERENCE);
    for series in finds("count by (__name__) ({__name__=~'oncebox_.*'})").await? {
        let name = series["metric"]["__name__"].as_str().unwrap_or_default();
        let family = ["_bucket", "_sum", "_count"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
        assert!(
            documented.contains(family),
            "{family} is not in the reference"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_relay_s_counters_start_at_zero() -> Result<()> {
    let (rig, port) = (Rig::new().await?, free_port()?);
    let _relay = rig.leader(&format!("--listen 127.0.0.1:{port}")).await?;
    let (_, metrics) = http_get(port, "/metrics").await?;
    for name in ["published", "published_bytes", "timers_fired"] {
        let line = format!("oncebox_relay_{name}_total 0\n");
        assert!(metrics.contains(&line), "{metrics}");
    }
    let fenced = "oncebox_relay_recoveries_total{cause=\"fenced\"} 0\n";
    assert!(metrics.contains(fenced), "{metrics}");
    Ok(())
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("oncebox_"))
        .collect()
}
