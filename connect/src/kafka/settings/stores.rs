//! Java's trust and key stores, as librdkafka settings.

use std::{collections::BTreeMap, fs};

use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};

const TRUST_STORE: &str = "ssl.truststore.location";
const TRUST_PASSWORD: &str = "ssl.truststore.password";
const KEY_STORE: &str = "ssl.keystore.location";
const KEY_PASSWORD: &str = "ssl.keystore.password";

const JKS_MAGIC: &[u8] = &[0xFE, 0xED, 0xFE, 0xED];

type Values = BTreeMap<String, String>;

enum Store {
    Pem,
    Pkcs12(ParsedPkcs12_2),
}

pub(super) fn is_store_setting(key: &str) -> bool {
    [TRUST_STORE, TRUST_PASSWORD, KEY_STORE, KEY_PASSWORD].contains(&key)
}

/// Replaces the store settings with librdkafka's. It reads the files, so a client made later
/// picks up renewed certificates.
pub(super) fn translate(values: &mut Values) -> Result<(), String> {
    let mut replacements = Vec::new();
    match open(values, TRUST_STORE, TRUST_PASSWORD)? {
        Some((path, Store::Pem)) => replacements.push(("ssl.ca.location", path)),
        Some((path, Store::Pkcs12(store))) => {
            let certificates = store.cert.into_iter().chain(store.ca.into_iter().flatten());
            let pem: Vec<_> = certificates.flat_map(|c| c.to_pem()).flatten().collect();
            if pem.is_empty() {
                return Err(format!("{TRUST_STORE} {path:?} holds no certificate"));
            }
            replacements.push(("ssl.ca.pem", String::from_utf8_lossy(&pem).into_owned()));
        }
        None => {}
    }
    match open(values, KEY_STORE, KEY_PASSWORD)? {
        Some((path, Store::Pem)) => {
            replacements.push(("ssl.certificate.location", path.clone()));
            replacements.push(("ssl.key.location", path));
        }
        Some((path, Store::Pkcs12(_))) => {
            let password = values.get(KEY_PASSWORD).cloned().unwrap_or_default();
            replacements.extend([(KEY_STORE, path), (KEY_PASSWORD, password)]);
        }
        None => {}
    }
    values.retain(|key, _| !is_store_setting(key));
    values.extend(replacements.into_iter().map(|(k, v)| (k.to_owned(), v)));
    Ok(())
}

fn open(values: &Values, key: &str, password_key: &str) -> Result<Option<(String, Store)>, String> {
    let Some(path) = values.get(key).filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let unusable = |reason: &str| format!("cannot use {key} {path:?}: {reason}");
    let bytes = fs::read(path).map_err(|error| unusable(&error.to_string()))?;
    if bytes.starts_with(JKS_MAGIC) {
        return Err(unusable(
            "only Java reads JKS. Convert it with `keytool -importkeystore -srckeystore FILE \
             -destkeystore store.p12 -deststoretype PKCS12`",
        ));
    }
    if String::from_utf8_lossy(&bytes).contains("-----BEGIN ") {
        return Ok(Some((path.clone(), Store::Pem)));
    }
    let store = Pkcs12::from_der(&bytes).map_err(|_| unusable("it is neither PEM nor PKCS12"))?;
    let password = values.get(password_key).map_or("", String::as_str);
    let store = store.parse2(password).map_err(|_| {
        unusable(&format!(
            "{password_key} is wrong, or the store uses a cipher that OpenSSL has retired"
        ))
    })?;
    Ok(Some((path.clone(), Store::Pkcs12(store))))
}

/// Puts back the line breaks that a properties file takes out of inline PEM. Java does not need
/// them, but OpenSSL does.
pub(super) fn rewrap_pem(text: &str) -> String {
    // A key in OpenSSL's old encrypted form has header lines, which must stay as they are.
    if text.contains("Proc-Type:") {
        return text.to_owned();
    }
    let mut pem = String::new();
    for part in text.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            pem.extend(["-----", part, "-----\n"]);
        } else {
            let body: Vec<_> = part.chars().filter(|c| !c.is_whitespace()).collect();
            pem.extend(body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])));
        }
    }
    pem
}
