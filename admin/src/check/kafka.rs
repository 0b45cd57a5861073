//! Checks of the cluster, as the relay's Kafka user. These block.

use oncebox_connect::{
    Error,
    kafka::{Cluster, Lookup, MarkerTopic, Right},
};

use super::{
    options::CheckOptions,
    replicas::Replicas,
    report::{CheckReport, Verdict},
    transactions,
};
use crate::kafka::Kafka;

const IAM_TRANSACTIONS: &str = "AWS says that transactions under IAM need Kafka 3.8 or later: on an older cluster, \
    run with --delivery at-least-once";

pub(super) fn check(kafka: &Kafka, options: &CheckOptions) -> CheckReport {
    let mut report = CheckReport::default();
    let connect = kafka
        .connect()
        .and_then(|cluster| cluster.reach().map(|()| cluster));
    let advise =
        |error| format!("{error}: start Kafka, or correct --brokers and the security settings");
    let Some(cluster) = report.require("kafka", connect.map_err(advise)) else {
        return report;
    };
    report.add(
        Verdict::Ok,
        "kafka",
        format_args!(
            "reached {}",
            kafka.settings.get("bootstrap.servers").unwrap_or_default()
        ),
    );

    let Some(replicas) = report.require("replicas", Replicas::connect(&cluster)) else {
        return report;
    };

    if options.transactions {
        match &options.relay_name {
            Some(name) => {
                let marker_topic = MarkerTopic::new(name);
                let name = marker_topic.as_str();
                // A relay creates this topic before it takes the transactional id.
                let unused = matches!(cluster.look_up(name), Ok(Lookup::Missing));
                let verdict = transactions::check(&cluster, name, unused);
                record(&mut report, "transactions", verdict);
                if kafka.settings.uses_aws_iam() {
                    report.add(Verdict::Warn, "transactions", IAM_TRANSACTIONS);
                }
                let verdict = check_marker_topic(&cluster, &marker_topic);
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
    for topic in &options.topics {
        let verdict = check_topic(&cluster, topic);
        let usable = matches!(verdict, Ok((Verdict::Ok | Verdict::Warn, _)));
        record(&mut report, "topic", verdict);
        if usable {
            replicas.check(topic, &mut report);
        }
    }
    report
}

fn record(report: &mut CheckReport, check: &'static str, result: Result<(Verdict, String), Error>) {
    if let Some((verdict, message)) = report.require(check, result) {
        report.add(verdict, check, message);
    }
}

fn check_marker_topic(cluster: &Cluster, topic: &MarkerTopic) -> Result<(Verdict, String), Error> {
    let name = topic.as_str();
    match cluster.look_up(name)? {
        Lookup::Missing => {
            return topic
                .check_creatable(cluster)
                .map(|()| (Verdict::Ok, format!("the relay will create {name}")));
        }
        Lookup::Forbidden | Lookup::Invalid => return Err(topic.forbidden()),
        Lookup::Found { .. } => {}
    }
    match (
        topic.check_policy(cluster)?,
        check_rights(cluster, name, &[Right::Read, Right::Write]),
    ) {
        (false, (Verdict::Ok, _)) => Ok((
            Verdict::Warn,
            format!("cannot confirm that {name} is compacted: allow DescribeConfigs on it"),
        )),
        (_, verdict) => Ok(verdict),
    }
}

fn check_topic(cluster: &Cluster, topic: &str) -> Result<(Verdict, String), Error> {
    let lookup = cluster.look_up(topic)?;
    Ok(match lookup.partitions() {
        Err(_) if lookup == Lookup::Missing => (
            Verdict::Fail,
            format!("{topic}: {}", cluster.explain_missing(topic)),
        ),
        Ok(_) => check_rights(cluster, topic, &[Right::Write]),
        Err(problem) => (Verdict::Fail, format!("{topic}: {problem}")),
    })
}

fn check_rights(cluster: &Cluster, topic: &str, wanted: &[Right]) -> (Verdict, String) {
    match cluster.lacking_rights(topic, wanted) {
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
