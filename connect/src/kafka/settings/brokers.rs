//! A list of Kafka brokers, as platforms and libraries write it.
//!
//! No message here quotes more than a scheme: a wrong string may hold a password anywhere.

use std::net::Ipv6Addr;

const FORM: &str = "write HOST:PORT, with commas between brokers";

/// What a scheme or a `security.protocol` calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Security {
    tls: bool,
    sasl: bool,
}

/// Checked addresses, and the security that their schemes ask for.
#[derive(Clone, Debug)]
pub(super) struct Brokers {
    addresses: String,
    security: Security,
    /// The last scheme that added to `security`.
    scheme: String,
}

impl Brokers {
    /// Reads a list. The error says what is wrong and what to write.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).map_err(|problem| format!("the list of Kafka brokers {problem}"))
    }

    /// `HOST:PORT,...`, without schemes. librdkafka drops a broker whose scheme it does not expect.
    pub(super) fn addresses(&self) -> &str {
        &self.addresses
    }

    /// The `security.protocol` to use: the `configured` one, unless that is weaker than a scheme.
    pub(super) fn protocol<'a>(
        &self,
        configured: Option<&'a str>,
    ) -> Result<Option<&'a str>, String> {
        let wanted = match (self.security.sasl, self.security.tls) {
            (false, false) => return Ok(configured),
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        };
        let given = configured.and_then(Security::of).unwrap_or_default();
        if configured.is_none() || given.and(self.security) == given {
            return Ok(configured.or(Some(wanted)));
        }
        Err(format!(
            "the list of Kafka brokers has the scheme `{}://`, which asks for more than \
             `security.protocol` gives: set that to {wanted}, or remove the scheme",
            self.scheme
        ))
    }

    fn read(text: &str) -> Result<Self, String> {
        // `docker run --env-file` keeps the quotes that a shell would have removed.
        let text = text.trim_start_matches('\u{feff}').trim();
        let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        let text = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text);
        refuse_other_strings(text)?;

        let (mut addresses, mut security, mut named) = (Vec::new(), Security::default(), "");
        for group in text.split(',') {
            let items = group.split(|c: char| c == ';' || c.is_whitespace());
            let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
            for item in &items {
                let (scheme, address) = item.split_once("://").unwrap_or(("kafka", item));
                let wanted = Security::of(scheme).ok_or_else(|| unknown_scheme(scheme))?;
                if security.and(wanted) != security {
                    (security, named) = (security.and(wanted), scheme);
                }
                let address = address.trim_end_matches('/');
                // Only a port tells a second broker from a stray word.
                if !is_address(address) || items.len() > 1 && !address.contains(':') {
                    let place = addresses.len() + 1;
                    return Err(format!("has no address in place {place}: {FORM}"));
                }
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            return Err("is empty: give at least one host:port".to_owned());
        }
        Ok(Self {
            addresses: addresses.join(","),
            security,
            scheme: named.to_owned(),
        })
    }
}

impl Security {
    fn of(scheme: &str) -> Option<Self> {
        let scheme = scheme.to_ascii_lowercase();
        let mut security = Self::default();
        for word in scheme.split(['+', '_', '-']) {
            match word {
                "kafka" | "aiokafka" | "confluent" | "confluentkafka" | "plaintext" | "tcp" => {}
                "ssl" | "tls" | "kafkas" => security.tls = true,
                "sasl" => security.sasl = true,
                _ => return None,
            }
        }
        Some(security)
    }

    fn and(self, other: Self) -> Self {
        Self {
            tls: self.tls || other.tls,
            sasl: self.sasl || other.sasl,
        }
    }
}

/// Looks at the whole text, since a password can hold any separator.
fn refuse_other_strings(text: &str) -> Result<(), String> {
    let scheme = text.split_once("://").map(|(before, _)| before);
    let scheme = scheme.map(|scheme| scheme.strip_prefix("Endpoint=").unwrap_or(scheme));
    let scheme = scheme.filter(|scheme| is_scheme(scheme));
    if let Some(scheme) = scheme.filter(|scheme| Security::of(scheme).is_none()) {
        return Err(unknown_scheme(scheme));
    }
    let stray = if text.contains('@') {
        "a user or password"
    } else if text.contains('=') {
        "a setting or a variable's name"
    } else {
        return Ok(());
    };
    let after = scheme.map(|scheme| format!(" after `{scheme}://`"));
    Err(format!(
        "holds {stray}{}: {FORM}, and give the rest as Kafka settings, such as sasl.username and \
         sasl.password",
        after.unwrap_or_default()
    ))
}

fn unknown_scheme(scheme: &str) -> String {
    let fix = match scheme.to_ascii_lowercase().as_str() {
        _ if !is_scheme(scheme) => return format!("has a stray `://`: {FORM}"),
        "sb" => {
            "for Azure Event Hubs, give its host with port 9093, security.protocol=SASL_SSL, \
             sasl.mechanism=PLAIN, sasl.username=$ConnectionString, and the connection string as \
             sasl.password"
        }
        "http" | "https" => "that names a REST service, so ask for the bootstrap servers instead",
        _ => "write HOST:PORT, and choose TLS or a login with security.protocol",
    };
    format!("has the scheme `{scheme}://`, which is not Kafka's: {fix}")
}

fn is_scheme(text: &str) -> bool {
    let text = text.strip_prefix("jdbc:").unwrap_or(text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-_.".contains(c);
    (1..=32).contains(&text.len()) && text.chars().all(is_plain)
}

fn is_address(text: &str) -> bool {
    let is_name = |text: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        text.len() <= 255 && text.chars().all(is_plain)
    };
    let is_ipv6 = |text: &str| {
        let (address, zone) = text.split_once('%').unwrap_or((text, ""));
        address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
    };
    let is_host = |text: &str| {
        let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
        bracketed.map_or(is_name(text), is_ipv6)
    };
    let with_port = |(host, port): (&str, &str)| {
        is_host(host) && port.parse::<u16>().is_ok_and(|port| port != 0)
    };
    !text.is_empty()
        && (is_host(text) || is_ipv6(text) || text.rsplit_once(':').is_some_and(with_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_as_platforms_hand_them_out() {
        for (text, addresses, protocol) in [
            (" a:1, b ,[::1]:2,::1,", "a:1,b,[::1]:2,::1", None),
            ("\"a:1 b:2\"", "a:1,b:2", None),
            ("kafka://a:1;kafka://b:2/", "a:1,b:2", None),
            ("PLAINTEXT://a:1", "a:1", None),
            ("kafka+ssl://a:1,kafka+ssl://b:2", "a:1,b:2", Some("SSL")),
            ("a:1,ssl://b:2", "a:1,b:2", Some("SSL")),
            ("SASL_PLAINTEXT://a:1", "a:1", Some("SASL_PLAINTEXT")),
            ("SASL_SSL://a:1", "a:1", Some("SASL_SSL")),
        ] {
            let brokers = Brokers::parse(text).unwrap();
            assert_eq!(brokers.addresses(), addresses);
            assert_eq!(brokers.protocol(None), Ok(protocol), "{text}");
        }
    }

    #[test]
    fn the_protocol_may_be_stronger_than_the_scheme_and_never_weaker() {
        let protocol = |text, given| Brokers::parse(text).unwrap().protocol(Some(given));
        assert_eq!(protocol("kafka+ssl://a", "SASL_SSL"), Ok(Some("SASL_SSL")));
        assert_eq!(protocol("PLAINTEXT://a", "ssl"), Ok(Some("ssl")));
        for (text, given) in [
            ("kafka+ssl://", "PLAINTEXT"),
            ("SSL://", "SASL_PLAINTEXT"),
            ("SASL_SSL://", "SSL"),
        ] {
            let brokers = Brokers::parse(&format!("{text}a")).unwrap();
            assert!(brokers.protocol(Some(given)).unwrap_err().contains(text));
        }
    }

    #[test]
    fn refuses_other_strings_and_quotes_only_their_scheme() {
        for (text, named) in [
            ("Endpoint=sb://a/;SharedAccessKey=zq", "`sb://`"),
            ("https://a:443", "`https://`"),
            ("a:1,INTERNAL://b:2", "`INTERNAL://`"),
            ("postgres://u:zq@a/d", "`postgres://`"),
            ("kafka+ssl://u:zq,zq://@a:1", "`kafka+ssl://`"),
            ("u:zq://zq@a:1", "user or password"),
            ("kafka://a:1?password=zq", "a setting"),
            ("KAFKA_BROKERS=a:1", "variable's name"),
            ("a:1 zq", "place 2"),
            ("a:zq", "place 1"),
            ("kafka://a:1/zq", "place 1"),
            ("a:70000", "place 1"),
            (" , ", "empty"),
        ] {
            let error = Brokers::parse(text).unwrap_err();
            assert!(
                error.contains(named) && !error.contains("zq"),
                "{text}: {error}"
            );
        }
    }
}
