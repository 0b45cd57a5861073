//! Checks of the cluster, as the relay's Kafka user. These block.

use std::sync::Arc;

use super::{
    Report, Verdict,
    replicas::Replicas,
    rights::{self, READ, Right, WRITE},
    transactions,
};
use crate::{
    Delivery,
    builder::Config,
    cli::status::Relay,
    fault::Fault,
    publish::{Lookup, MarkerTopic, Producer},
};

pub(super) fn check(config: &Arc<Config>, relay: Option<&Relay>, topics: &[String]) -> Report {
    let mut report = Report::default();
    match relay {
        Some(Relay {
            problem: Some(problem),
            ..
        }) => report.add(
            Verdict::Warn,
            "relay",
            format_args!("it last reported: {problem}"),
        ),
        Some(Relay {
            paused_seconds: Some(_),
            ..
        }) => {
            report.add(
                Verdict::Warn,
                "relay",
                format_args!("paused: run `{}`", config.schema.command("resume")),
            );
        }
        _ => {}
    }
    let connect = Producer::plain(config, None)
        .and_then(|producer| producer.reach_cluster().map(|()| producer));
    let advise =
        |fault| format!("{fault}: start Kafka, or correct --brokers and the security settings");
    let Some(producer) = report.require("kafka", connect.map_err(advise)) else {
        return report;
    };
    report.add(
        Verdict::Ok,
        "kafka",
        format_args!(
            "reached {}",
            config.kafka.get("bootstrap.servers").unwrap_or_default()
        ),
    );

    let Some(replicas) = report.require("replicas", Replicas::connect(config)) else {
        return report;
    };

    if config.delivery == Delivery::ExactlyOnce {
        match config
            .name
            .as_ref()
            .or(relay.and_then(|relay| relay.default_name.as_ref()))
        {
            Some(name) => {
                let marker_topic = MarkerTopic::new(name);
                let name = marker_topic.as_str();
                // A relay creates this topic before it takes the transactional id.
                let unused = matches!(producer.look_up(name), Ok(Lookup::Missing));
                let verdict = transactions::check(config, name, unused);
                record(&mut report, "transactions", verdict);
                let verdict = check_marker_topic(&producer, config, &marker_topic);
                record(&mut report, "marker topic", verdict);
                if unused {
                    replicas.check_planned(name, &mut report);
                } else {
                    replicas.check(name, &mut report);
                }
            }
            None => report.add(
                Verdict::Warn,
                "transactions",
                "not tried, since the relay's name is unknown: give --name",
            ),
        }
    }
    for topic in topics {
        let verdict = check_topic(&producer, config, topic);
        let usable = matches!(verdict, Ok((Verdict::Ok | Verdict::Warn, _)));
        record(&mut report, "topic", verdict);
        if usable {
            replicas.check(topic, &mut report);
        }
    }
    report
}

fn record(report: &mut Report, check: &'static str, result: Result<(Verdict, String), Fault>) {
    if let Some((verdict, message)) = report.require(check, result) {
        report.add(verdict, check, message);
    }
}

fn check_marker_topic(
    producer: &Producer,
    config: &Config,
    topic: &MarkerTopic,
) -> Result<(Verdict, String), Fault> {
    let name = topic.as_str();
    match producer.look_up(name)? {
        Lookup::Missing => {
            return topic
                .check_creatable(producer)
                .map(|()| (Verdict::Ok, format!("the relay will create {name}")));
        }
        Lookup::Forbidden | Lookup::Invalid => return Err(topic.forbidden()),
        Lookup::Found { .. } => {}
    }
    match (
        topic.check_policy(producer)?,
        check_rights(producer, config, name, &[READ, WRITE]),
    ) {
        (false, (Verdict::Ok, _)) => Ok((
            Verdict::Warn,
            format!("cannot confirm that {name} is compacted: allow DescribeConfigs on it"),
        )),
        (_, verdict) => Ok(verdict),
    }
}

fn check_topic(
    producer: &Producer,
    config: &Config,
    topic: &str,
) -> Result<(Verdict, String), Fault> {
    let lookup = producer.look_up(topic)?;
    Ok(match lookup.partitions() {
        Err(_) if lookup == Lookup::Missing => (
            Verdict::Fail,
            format!("{topic}: {}", producer.explain_missing(topic)),
        ),
        Ok(_) => check_rights(producer, config, topic, &[WRITE]),
        Err(problem) => (Verdict::Fail, format!("{topic}: {problem}")),
    })
}

fn check_rights(
    producer: &Producer,
    config: &Config,
    topic: &str,
    wanted: &[Right],
) -> (Verdict, String) {
    match rights::lacking(producer, topic, wanted, config.timeout) {
        Some(lacking) if lacking.is_empty() => (
            Verdict::Ok,
            format!("{topic} exists, and the relay may use it"),
        ),
        Some(lacking) => (
            Verdict::Fail,
            format!(
                "{topic}: allow the relay's Kafka user {} on it",
                lacking.join(" and ")
            ),
        ),
        None => (
            Verdict::Warn,
            format!("{topic} exists, but the cluster does not say what the relay may do with it"),
        ),
    }
}
