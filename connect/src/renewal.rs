//! When to ask again for a password or a token that expires, and what to use meanwhile.

use std::time::{Duration, Instant, SystemTime};

/// However many connections fail, the source is asked only this often.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// A secret, and the time at which it expires.
pub(crate) type Secret = (String, SystemTime);

#[derive(Default)]
pub(crate) struct Renewal {
    /// With the time to renew it. Both times are the wall clock's, which goes on while a machine is suspended.
    pub(crate) latest: Option<(Secret, SystemTime)>,
    /// When the source last answered, and how it failed if it did.
    pub(crate) asked: Option<(Instant, Option<String>)>,
}

impl Renewal {
    /// Whether to ask the source now. `refused` is a secret that a server has just turned down.
    pub(crate) fn is_due(&self, refused: Option<&str>) -> bool {
        let is_good = self.latest.as_ref().is_some_and(|((text, _), renew_at)| {
            SystemTime::now() < *renew_at && refused != Some(text)
        });
        !is_good && (self.asked.as_ref()).is_none_or(|(at, _)| at.elapsed() >= SHORTEST_INTERVAL)
    }

    /// Takes the source's answer. `what` names the secret in the log, which gets each failure once.
    pub(crate) fn note(&mut self, what: &str, answer: Result<Secret, String>) {
        let failure = match answer {
            Ok((text, expires_at)) => {
                let life = expires_at.duration_since(SystemTime::now());
                let renew_at = expires_at - life.unwrap_or_default() / 5;
                self.latest = Some(((text, expires_at), renew_at));
                None
            }
            Err(failure) => {
                let failure = failure.replace(char::is_control, " ");
                let earlier = self.failure().filter(|old| gist(old).eq(gist(&failure)));
                Some(earlier.cloned().unwrap_or(failure))
            }
        };
        if let Some(failure) = failure.as_ref().filter(|new| self.failure() != Some(new)) {
            tracing::warn!("cannot get {what}: {failure}");
        }
        self.asked = Some((Instant::now(), failure));
    }

    /// The source's last answer. If that was a failure, an earlier secret serves while it can.
    pub(crate) fn current(&self, refused: Option<&str>) -> Result<Secret, String> {
        match (self.failure(), &self.latest) {
            (None, Some((secret, _))) => Ok(secret.clone()),
            (failure, _) => self
                .unexpired(refused)
                .ok_or_else(|| failure.cloned().unwrap_or_default()),
        }
    }

    /// What may be used while somebody else asks the source.
    pub(crate) fn unexpired(&self, refused: Option<&str>) -> Option<Secret> {
        let (secret, _) = self.latest.as_ref()?;
        (SystemTime::now() < secret.1 && refused != Some(&secret.0)).then(|| secret.clone())
    }

    fn failure(&self) -> Option<&String> {
        self.asked.as_ref()?.1.as_ref()
    }
}

/// A failure's words without its times and request ids, which make every repeat look like news.
fn gist(failure: &str) -> impl Iterator<Item = &str> {
    let is_lasting = |word: &&str| word.bytes().filter(u8::is_ascii_digit).count() <= 3;
    failure.split(' ').filter(is_lasting)
}
