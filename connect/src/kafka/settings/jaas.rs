//! Java's `sasl.jaas.config`: `Module required name="value" ...;`.
//!
//! No message here quotes the input, which holds a password.

use std::{iter::Peekable, str::Chars};

use super::oauth::{AWS_OPTIONS, CLIENT_ID, CLIENT_SECRET, EXTENSIONS, SCOPE};

const MALFORMED: &str = "write it as `org.apache.kafka.common.security.plain.PlainLoginModule \
    required username=\"NAME\" password=\"SECRET\";`, with a backslash at the end of each line \
    but the last";

enum Token {
    Text(String),
    Equals,
    End,
}

/// The librdkafka settings that mean the same.
pub(super) fn translate(text: &str) -> Result<Vec<(&'static str, String)>, &'static str> {
    let tokens = tokens(text).ok_or(MALFORMED)?;
    let entry = match tokens.as_slice() {
        [entry @ .., Token::End] | entry => entry,
    };
    let [Token::Text(module), Token::Text(_flag), options @ ..] = entry else {
        return Err(MALFORMED);
    };
    let options = options.chunks(3).map(|option| match option {
        [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.as_str(), value)),
        _ => Err(MALFORMED),
    });
    let options = options.collect::<Result<Vec<_>, _>>()?;
    let option = |name| options.iter().rfind(|o| o.0 == name).map(|o| o.1.clone());

    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => {
            if option("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
                return Err("delegation tokens are not supported");
            }
            Ok(vec![
                ("sasl.username", option("username").ok_or(MALFORMED)?),
                ("sasl.password", option("password").ok_or(MALFORMED)?),
            ])
        }
        Some("OAuthBearerLoginModule" | "IAMLoginModule") => for_tokens(&options),
        _ => Err("only the PLAIN, SCRAM, OAUTHBEARER and IAM login modules are supported"),
    }
}

fn for_tokens(options: &[(&str, &String)]) -> Result<Vec<(&'static str, String)>, &'static str> {
    let (mut settings, mut extensions) = (Vec::new(), Vec::new());
    for &(name, value) in options {
        let key = match name {
            "clientId" => CLIENT_ID,
            "clientSecret" => CLIENT_SECRET,
            "scope" => SCOPE,
            "awsDebugCreds" | "awsMaxBackOffTimeMs" | "awsMaxRetries" => continue,
            _ if name.starts_with("ssl.") => {
                return Err("remove its ssl options, and name the token server's authority in https.ca.location");
            }
            _ if let Some(name) = name.strip_prefix("extension_") => {
                extensions.push(format!("{name}={value}"));
                continue;
            }
            _ => AWS_OPTIONS.into_iter().find(|key| *key == name).ok_or(
                "it has an option that is not supported. These are: clientId, clientSecret, scope, extension_NAME, \
                 awsProfileName, awsRoleArn, awsRoleSessionName, awsRoleExternalId and awsStsRegion",
            )?,
        };
        settings.push((key, value.clone()));
    }
    settings.extend((!extensions.is_empty()).then(|| (EXTENSIONS, extensions.join(","))));
    Ok(settings)
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, c)?),
            _ if c.is_whitespace() => continue,
            // A word processor's quotes would become part of the password.
            '“' | '”' | '‘' | '’' => return None,
            _ => {
                let mut word = String::from(c);
                while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !"=;\"'".contains(c)) {
                    word.push(c);
                }
                Token::Text(word)
            }
        });
    }
    Some(tokens)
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
