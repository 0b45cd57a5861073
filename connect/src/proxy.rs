//! The HTTP proxy that the environment names, for token servers and for AWS.

use std::env;

pub(crate) struct Proxy {
    /// It may hold a password.
    pub(crate) url: String,
    /// Hosts and domains to reach directly, with commas between them.
    pub(crate) exceptions: String,
}

impl Proxy {
    pub(crate) fn for_scheme(scheme: &str) -> Option<Self> {
        let variable = |prefix: &str| {
            let name = format!("{prefix}_proxy");
            let mut values = [name.to_uppercase(), name].into_iter().flat_map(env::var);
            values.find(|value| !value.is_empty())
        };
        let url = match variable(scheme).or_else(|| variable("all"))? {
            // Neither client speaks SOCKS.
            url if url.to_lowercase().starts_with("socks") && url.contains("://") => return None,
            url if url.contains("://") => url,
            address => format!("http://{address}"),
        };
        let exceptions = variable("no").unwrap_or_default().replace("*.", ".");
        let is_off = exceptions.split(',').any(|entry| entry.trim() == "*");
        (!is_off).then_some(Self { url, exceptions })
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn is_for(&self, host: &str) -> bool {
        let dotted = |name: &str| format!(".{}", name.trim_matches([' ', '.', '[', ']']));
        let host = dotted(host).to_lowercase();
        let mut exceptions = self.exceptions.split(',');
        !exceptions.any(|domain| host.ends_with(&dotted(domain).to_lowercase()))
    }
}

#[cfg(all(test, feature = "kafka"))]
#[test]
fn an_exception_covers_a_domain_and_no_longer_name() {
    let proxy = Proxy {
        url: String::new(),
        exceptions: "Example.com, .svc,,::1".to_owned(),
    };
    for host in ["example.com", "login.EXAMPLE.com", "sso.svc", "[::1]"] {
        assert!(!proxy.is_for(host), "{host}");
    }
    for host in ["myexample.com", "example.com.au"] {
        assert!(proxy.is_for(host), "{host}");
    }
}
