//! Java's trust and key stores, as librdkafka settings, and the authorities of a token server.

use std::{collections::BTreeMap, fs};

use openssl::{pkcs12::Pkcs12, x509::X509};

use crate::file;

const TRUST_STORE: &str = "ssl.truststore.location";
const TRUST_PASSWORD: &str = "ssl.truststore.password";
const KEY_STORE: &str = "ssl.keystore.location";
const KEY_PASSWORD: &str = "ssl.keystore.password";
const HTTPS_LOCATION: &str = "https.ca.location";
pub(super) const HTTPS_PEM: &str = "https.ca.pem";
/// Strimzi's names. librdkafka has no store for a token server.
pub(super) const HTTPS_STORE: &str = "oauth.ssl.truststore.location";
pub(super) const HTTPS_PASSWORD: &str = "oauth.ssl.truststore.password";

const JKS_MAGIC: &[u8] = &[0xFE, 0xED, 0xFE, 0xED];

pub(super) type Values = BTreeMap<String, String>;

enum Store {
    Pem(Vec<u8>),
    Pkcs12(Vec<X509>),
}

pub(super) fn is_store_setting(key: &str) -> bool {
    [TRUST_STORE, TRUST_PASSWORD, KEY_STORE, KEY_PASSWORD].contains(&key)
}

pub(super) fn is_https_setting(key: &str) -> bool {
    [HTTPS_LOCATION, HTTPS_PEM, HTTPS_STORE, HTTPS_PASSWORD].contains(&key)
}

/// Replaces the store settings with librdkafka's. It reads the files, so a client made later
/// picks up renewed certificates.
pub(super) fn translate(values: &mut Values) -> Result<(), String> {
    let mut replacements = Vec::new();
    match open(values, TRUST_STORE, TRUST_PASSWORD)? {
        Some((path, Store::Pem(_))) => replacements.push(("ssl.ca.location", path)),
        Some((path, Store::Pkcs12(certificates))) => {
            let pem: Vec<_> = certificates
                .iter()
                .flat_map(|c| c.to_pem())
                .flatten()
                .collect();
            if pem.is_empty() {
                return Err(format!("{TRUST_STORE} {path:?} holds no certificate"));
            }
            replacements.push(("ssl.ca.pem", String::from_utf8_lossy(&pem).into_owned()));
        }
        None => {}
    }
    match open(values, KEY_STORE, KEY_PASSWORD)? {
        Some((path, Store::Pem(_))) => {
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

/// Whom to trust for a token server. None means the system's authorities.
pub(super) fn https_authorities(values: &Values) -> Result<Vec<X509>, String> {
    let in_pem = |pem: &[u8]| X509::stack_from_pem(pem).unwrap_or_default();
    let mut authorities = Vec::new();
    for key in [HTTPS_LOCATION, HTTPS_PEM, HTTPS_STORE] {
        let found = match values.get(key).map(String::as_str) {
            // To librdkafka, "probe" means the system's.
            None | Some("" | "probe") => continue,
            Some(pem) if key == HTTPS_PEM => in_pem(rewrap_pem(pem).as_bytes()),
            // A mounted secret has other files too, and lacks the links by which OpenSSL finds one.
            Some(path) if let Ok(folder) = fs::read_dir(path) => {
                let files = folder.flatten().map(|entry| entry.path());
                let texts = files
                    .filter(|path| path.is_file())
                    .flat_map(file::read_small);
                texts.flat_map(|text| in_pem(&text)).collect()
            }
            Some(_) => match open(values, key, HTTPS_PASSWORD)? {
                Some((_, Store::Pem(text))) => in_pem(&text),
                Some((_, Store::Pkcs12(certificates))) => certificates,
                None => continue,
            },
        };
        if found.is_empty() {
            return Err(format!("{key} holds no certificate that can be read"));
        }
        authorities.extend(found);
    }
    Ok(authorities)
}

fn open(values: &Values, key: &str, password_key: &str) -> Result<Option<(String, Store)>, String> {
    let Some(path) = values.get(key).filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let unusable = |reason: &str| format!("cannot use {key} {path:?}: {reason}");
    let bytes = file::read(path).map_err(|error| unusable(&error.to_string()))?;
    if bytes.trim_ascii().is_empty() {
        return Err(unusable("it is empty"));
    }
    if bytes.starts_with(JKS_MAGIC) {
        return Err(unusable(
            "only Java reads JKS. Convert it with `keytool -importkeystore -srckeystore FILE \
             -destkeystore store.p12 -deststoretype PKCS12`",
        ));
    }
    if String::from_utf8_lossy(&bytes).contains("-----BEGIN ") {
        return Ok(Some((path.clone(), Store::Pem(bytes))));
    }
    let store = Pkcs12::from_der(&bytes).map_err(|_| unusable("it is neither PEM nor PKCS12"))?;
    let password = values.get(password_key).map_or("", String::as_str);
    let store = store.parse2(password).map_err(|_| {
        unusable(&format!(
            "{password_key} is wrong, or the store uses a cipher that OpenSSL has retired"
        ))
    })?;
    let certificates = store.cert.into_iter().chain(store.ca.into_iter().flatten());
    Ok(Some((path.clone(), Store::Pkcs12(certificates.collect()))))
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
