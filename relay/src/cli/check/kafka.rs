//! Checks of the cluster, as the relay's Kafka user. These block.

use std::sync::Arc;

use super::{
    Report, Verdict,
    rights::{self, READ, Right, WRITE},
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

    if config.delivery == Delivery::ExactlyOnce {
        match config
            .name
            .as_ref()
            .or(relay.and_then(|relay| relay.default_name.as_ref()))
        {
            Some(name) => {
                let marker_topic = MarkerTopic::new(name);
                check_transactions(config, &marker_topic, relay, &mut report);
                let verdict = check_marker_topic(&producer, config, &marker_topic);
                record(&mut report, "marker topic", verdict);
            }
            None => report.add(
                Verdict::Warn,
                "transactions",
                "not tried, since the relay's name is unknown: give --name",
            ),
        }
    }
    for topic in topics {
        record(&mut report, "topic", check_topic(&producer, config, topic));
    }
    report
}

fn record(report: &mut Report, check: &'static str, result: Result<(Verdict, String), Fault>) {
    if let Some((verdict, message)) = report.require(check, result) {
        report.add(verdict, check, message);
    }
}

fn check_transactions(
    config: &Arc<Config>,
    marker_topic: &MarkerTopic,
    relay: Option<&Relay>,
    report: &mut Report,
) {
    // Using the real id would fence a leader, so do that only if there is known to be none.
    let vacant = relay.is_some_and(|relay| relay.leader.is_none());
    let id = format!(
        "{}{}",
        marker_topic.as_str(),
        if vacant { "" } else { "-check" }
    );
    let leader_copes = relay.is_some_and(|relay| relay.leader.is_some() && relay.problem.is_none());
    match Producer::plain(config, Some(&id)).and_then(|producer| producer.take_over(&id)) {
        Ok(()) => report.add(Verdict::Ok, "transactions", format_args!("began as {id}")),
        // An ACL for exactly the real id does not cover ours.
        Err(fault) if leader_copes => {
            report.add(
                Verdict::Warn,
                "transactions",
                format_args!("the leader reports no trouble, but as {id}: {fault}"),
            );
        }
        Err(fault) => report.add(Verdict::Fail, "transactions", fault),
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
    Ok(match producer.look_up(topic)?.partitions() {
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
