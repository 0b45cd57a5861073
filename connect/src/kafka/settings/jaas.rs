//! Java's `sasl.jaas.config`: `Module required name="value" ...;`.
//!
//! The input holds a password, so a message quotes no value, and no name that may be part of one.

use std::{iter::Peekable, str::Chars};

use super::{
    names::{covers, is_secret},
    oauth::{AWS_OPTIONS, CLIENT_ID, CLIENT_SECRET, EXTENSIONS, GRANT, SCOPE, URL},
    oidc::AUDIENCE,
    stores::{HTTPS_PASSWORD, HTTPS_PEM, HTTPS_STORE},
};

const FORM: &str = "write it as `org.apache.kafka.common.security.plain.PlainLoginModule \
    required username=\"NAME\" password=\"SECRET\";`, with a backslash at the end of each line \
    but the last";
const TOKEN_FILE: &str = "oauth.access.token.location";

/// The setting for each option of a login with tokens, under Apache Kafka's name and Strimzi's.
#[rustfmt::skip]
const OPTIONS: &[(&[&str], &str)] = &[
    (&["clientId", "oauth.client.id"], CLIENT_ID),
    (&["clientSecret", "oauth.client.secret"], CLIENT_SECRET),
    (&["scope", "oauth.scope"], SCOPE),
    (&["oauth.audience"], AUDIENCE),
    (&["oauth.token.endpoint.uri", TOKEN_FILE], URL),
    (&["oauth.client.credentials.grant.type"], GRANT),
    (&["ssl.truststore.certificates", "oauth.ssl.truststore.certificates"], HTTPS_PEM),
    (&["ssl.truststore.location", HTTPS_STORE], HTTPS_STORE),
    (&["ssl.truststore.password", HTTPS_PASSWORD], HTTPS_PASSWORD),
];

/// These tune a Java library, or say how it reads a token, which only the broker does here.
#[rustfmt::skip]
const WITHOUT_EFFECT: &[&str] = &[
    "awsAddDefaultProviders", "awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries", "oauth.access.token.is.jwt", "oauth.config.id",
    "oauth.connect.timeout.seconds", "oauth.enable.metrics", "oauth.fallback.username.", "oauth.http.", "oauth.include.accept.header",
    "oauth.max.token.expiry.seconds", "oauth.read.timeout.seconds", "oauth.ssl.endpoint.identification.algorithm",
    "oauth.ssl.secure.random.implementation", "oauth.ssl.truststore.type", "oauth.tokens.not.jwt", "oauth.username.",
    "ssl.enabled.protocols", "ssl.endpoint.identification.algorithm", "ssl.protocol", "ssl.truststore.type",
];

enum Token {
    /// With whether quotes show where it ends.
    Text(String, bool),
    Equals,
    End,
    Broken,
}

/// An option, as the setting that means the same.
pub(super) struct Translated {
    /// Safe to show.
    pub(super) option: String,
    /// `None` if it has no effect.
    pub(super) key: Option<&'static str>,
    pub(super) value: String,
}

struct Given<'a> {
    name: &'a str,
    value: &'a str,
    is_delimited: bool,
}

pub(super) fn translate(text: &str) -> Result<Vec<Translated>, String> {
    let tokens = tokens(text);
    let entry = match tokens.as_slice() {
        [entry @ .., Token::End] | entry => entry,
    };
    let [Token::Text(module, _), Token::Text(_flag, _), rest @ ..] = entry else {
        return Err(FORM.to_owned());
    };
    let (mut options, mut place) = (Vec::new(), None);
    for option in rest.chunks(3) {
        if let [Token::Text(name, _), Token::Equals, ..] = option
            && is_familiar(name)
        {
            place = Some(name);
        }
        let [
            Token::Text(name, _),
            Token::Equals,
            Token::Text(value, is_delimited),
        ] = option
        else {
            let place = place.map(|name| format!("it cannot be read from `{name}` on: "));
            return Err(place.unwrap_or_default() + FORM);
        };
        options.push(Given {
            name,
            value,
            is_delimited: *is_delimited,
        });
    }
    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => for_passwords(&options),
        Some("OAuthBearerLoginModule" | "IAMLoginModule") => for_tokens(&options),
        _ => Err("only the PLAIN, SCRAM, OAUTHBEARER and IAM login modules are supported".into()),
    }
}

fn for_passwords(options: &[Given<'_>]) -> Result<Vec<Translated>, String> {
    let find = |name| options.iter().rfind(|option| option.name == name);
    if find("tokenauth").is_some_and(|option| option.value.eq_ignore_ascii_case("true")) {
        return Err("`tokenauth` asks for a delegation token, which is not supported".to_owned());
    }
    let needed = [("username", "sasl.username"), ("password", "sasl.password")];
    let settings = needed.map(|(name, key)| match find(name) {
        Some(option) => Ok(translated(name, Some(key), option.value)),
        None => Err(format!("it lacks the option `{name}`: {FORM}")),
    });
    settings.into_iter().collect()
}

fn for_tokens(options: &[Given<'_>]) -> Result<Vec<Translated>, String> {
    let (mut settings, mut extensions) = (Vec::new(), Vec::new());
    // A secret whose end is in doubt: what follows may be the rest of it.
    let mut open_secret = None;
    for &Given {
        name,
        value,
        is_delimited,
    } in options
    {
        let extension =
            (name.strip_prefix("extension_")).or(name.strip_prefix("oauth.sasl.extension."));
        let shown = if is_plain(name) { name } else { "(hidden)" };
        settings.push(match (key_for(name), extension) {
            (key, _) if name == TOKEN_FILE => translated(name, key, &format!("file://{value}")),
            (Some(key), _) => {
                open_secret = open_secret.or((is_secret(key) && !is_delimited).then_some(name));
                translated(name, Some(key), value)
            }
            // Each is set alone first, so that a mistake has its option's name.
            (_, Some(extension)) => {
                let pair = format!("{extension}={value}");
                extensions.push(pair.clone());
                translated(shown, Some(EXTENSIONS), &pair)
            }
            _ if covers(WITHOUT_EFFECT, name) => translated(shown, None, ""),
            _ => return Err(unsupported(shown, open_secret)),
        });
    }
    if !extensions.is_empty() {
        settings.push(translated(
            "extension_NAME",
            Some(EXTENSIONS),
            &extensions.join(","),
        ));
    }
    Ok(settings)
}

fn translated(option: &str, key: Option<&'static str>, value: &str) -> Translated {
    Translated {
        option: option.to_owned(),
        key,
        value: value.to_owned(),
    }
}

fn unsupported(name: &str, open_secret: Option<&str>) -> String {
    if let Some(secret) = open_secret.filter(|_| !is_familiar(name)) {
        return format!(
            "an option after `{secret}` is not supported, or is part of that value: put the value in quotes"
        );
    }
    let advice = match name {
        _ if name.starts_with("aws") => &format!("These are: {}", AWS_OPTIONS.join(", ")),
        _ if name.contains("ssl.") => "For the token server, only a trust store can be named",
        _ => &format!("Give a client id and secret, or name a file with a token in {TOKEN_FILE}"),
    };
    format!("its option `{name}` is not supported. {advice}")
}

fn key_for(name: &str) -> Option<&'static str> {
    let row = OPTIONS.iter().find(|(names, _)| names.contains(&name));
    (row.map(|(_, key)| *key)).or(AWS_OPTIONS.into_iter().find(|key| *key == name))
}

fn is_plain(name: &str) -> bool {
    name.len() <= 60 && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Whether this is an option's name wherever it stands.
fn is_familiar(name: &str) -> bool {
    let starts = ["awsRole", "extension_", "oauth.", "ssl."];
    key_for(name).is_some()
        || ["username", "password"].contains(&name)
        || is_plain(name) && starts.iter().any(|start| name.starts_with(start))
}

fn tokens(text: &str) -> Vec<Token> {
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => quoted(&mut chars, c).map_or(Token::Broken, |text| {
                Token::Text(text, chars.peek().is_none_or(|c| c.is_whitespace()))
            }),
            _ if c.is_whitespace() => continue,
            // A word processor's quotes would become part of the password.
            '“' | '”' | '‘' | '’' => Token::Broken,
            _ => {
                let mut word = String::from(c);
                while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !"=;\"'".contains(c)) {
                    word.push(c);
                }
                Token::Text(word, false)
            }
        });
    }
    tokens
}

/// Reads up to the closing quote, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        if let Some(digit) = chars.next_if(|c| c.is_digit(8)) {
                            code = code * 8 + digit.to_digit(8)?;
                        }
                    }
                    char::from_u32(code)?
                }
                c => c,
            },
            c => c,
        });
    }
}
