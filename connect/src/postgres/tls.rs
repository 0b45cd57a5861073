//! `sslmode` and the certificate files, with libpq's meaning.

use std::path::{Path, PathBuf};

use openssl::{
    error::ErrorStack,
    nid::Nid,
    pkey::PKey,
    ssl::{
        ConnectConfiguration, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod,
        SslVerifyMode, SslVersion,
    },
    x509::{
        X509, X509Ref,
        store::{X509Lookup, X509StoreBuilder, X509StoreBuilderRef},
        verify::X509VerifyFlags,
    },
};

use super::parameters::Parameters;
use crate::error::Error;

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const ADDRESS_MISMATCH: i32 = 64;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: &[(&str, SslVersion)] = &[
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

pub(super) struct Tls {
    pub(super) mode: Mode,
    /// Whether to skip the request that asks the server for TLS (Postgres 17 and later).
    pub(super) direct: bool,
    roots: Option<Roots>,
    revocation_file: Option<PathBuf>,
    revocation_folder: Option<String>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    key_password: String,
    send_name: bool,
    min_version: Option<SslVersion>,
    max_version: Option<SslVersion>,
}

enum Roots {
    System,
    File(PathBuf),
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self, Error> {
        // libpq skips a named file that is missing. That weakens the connection in silence, so
        // only the files in the home folder are optional here.
        let file = |keyword, default| {
            let default = || parameters.in_home(default).filter(|path| path.exists());
            parameters.get(keyword).map(PathBuf::from).or_else(default)
        };
        let roots = match parameters.get("sslrootcert") {
            Some("system") => Some(Roots::System),
            _ => file("sslrootcert", ".postgresql/root.crt").map(Roots::File),
        };
        let mode = match (parameters.choice("sslmode", MODES)?, &roots) {
            (Some(mode), _) => mode,
            (None, Some(Roots::System)) => Mode::VerifyFull,
            (None, _) if parameters.get("requiressl") == Some("1") => Mode::Require,
            (None, _) => Mode::Prefer,
        };
        let negotiations = [("postgres", false), ("direct", true)];
        let offers = [("disable", false), ("allow", true)];
        let offer_certificate = parameters.choice("sslcertmode", &offers)? != Some(false);
        let tls = Self {
            mode,
            direct: parameters.choice("sslnegotiation", &negotiations)? == Some(true),
            roots,
            revocation_file: file("sslcrl", ".postgresql/root.crl"),
            revocation_folder: parameters.get("sslcrldir").map(str::to_owned),
            certificate: file("sslcert", ".postgresql/postgresql.crt")
                .filter(|_| offer_certificate),
            key: file("sslkey", ".postgresql/postgresql.key"),
            key_password: parameters.get("sslpassword").unwrap_or_default().to_owned(),
            send_name: parameters.get("sslsni") != Some("0"),
            min_version: parameters.choice("ssl_min_protocol_version", VERSIONS)?,
            max_version: parameters.choice("ssl_max_protocol_version", VERSIONS)?,
        };
        tls.check().map_err(Error::settings)?;
        Ok(tls)
    }

    fn check(&self) -> Result<(), String> {
        let problem = match (&self.roots, self.mode) {
            (Some(Roots::System), mode) if mode != Mode::VerifyFull => {
                "sslrootcert=system needs sslmode=verify-full, since anyone can get a \
                 certificate from a public authority"
            }
            (None, Mode::VerifyCa | Mode::VerifyFull) => {
                "this sslmode needs the authority that signed the server's certificate: set \
                 sslrootcert=FILE, or sslrootcert=system for a public one"
            }
            (_, mode) if self.direct && mode < Mode::Require => {
                "sslnegotiation=direct needs sslmode=require or stronger"
            }
            (_, Mode::Disable) => return Ok(()),
            (None, _) if self.certificate.is_none() => return Ok(()),
            _ => return self.session("localhost").map(drop),
        };
        Err(problem.to_owned())
    }

    /// Prepares one handshake. The files are read each time, so that renewing them needs no restart.
    pub(super) fn session(&self, host: &str) -> Result<ConnectConfiguration, String> {
        let broken = |error: ErrorStack| format!("cannot set up TLS: {error}");
        let mut builder = self.builder().map_err(broken)?;
        match &self.roots {
            None => builder.set_verify(SslVerifyMode::NONE),
            Some(Roots::System) => {}
            Some(Roots::File(file)) => trust_only(&mut builder, file)?,
        }
        if self.roots.is_some() {
            self.load_revocations(builder.cert_store_mut())?;
            accept_address_as_name(&mut builder, host);
        }
        if let Some(certificate) = &self.certificate {
            self.identify(&mut builder, certificate)?;
        }
        let session = builder.build().configure().map_err(broken)?;
        Ok(session
            .use_server_name_indication(self.send_name)
            .verify_hostname(self.mode == Mode::VerifyFull))
    }

    fn builder(&self) -> Result<SslConnectorBuilder, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(self.min_version.or(Some(SslVersion::TLS1_2)))?;
        builder.set_max_proto_version(self.max_version)?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        Ok(builder)
    }

    fn load_revocations(&self, store: &mut X509StoreBuilderRef) -> Result<(), String> {
        if let Some(file) = &self.revocation_file {
            read("sslcrl", file)?;
            let lookup = store.add_lookup(X509Lookup::file());
            let loaded = lookup.and_then(|lookup| lookup.load_crl_file(file, SslFiletype::PEM));
            loaded.map_err(|_| unusable("sslcrl", file, "it holds no PEM revocation list"))?;
        }
        if let Some(folder) = &self.revocation_folder {
            let lookup = store.add_lookup(X509Lookup::hash_dir());
            let added = lookup.and_then(|lookup| lookup.add_dir(folder, SslFiletype::PEM));
            added.map_err(|error| unusable("sslcrldir", Path::new(folder), error))?;
        }
        if self.revocation_file.is_some() || self.revocation_folder.is_some() {
            let flags = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
            store.set_flags(flags).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn identify(&self, builder: &mut SslConnectorBuilder, chain: &Path) -> Result<(), String> {
        read("sslcert", chain)?;
        let loaded = builder.set_certificate_chain_file(chain);
        loaded.map_err(|_| unusable("sslcert", chain, "it holds no PEM certificate"))?;

        let file = self.key.as_deref().ok_or("sslcert needs sslkey=FILE")?;
        let (bytes, password) = (read("sslkey", file)?, self.key_password.as_bytes());
        // Always with a password, if only an empty one: OpenSSL would ask on the terminal.
        let key = PKey::private_key_from_pem_passphrase(&bytes, password)
            .or_else(|_| PKey::private_key_from_der(&bytes))
            .or_else(|_| PKey::private_key_from_pkcs8_passphrase(&bytes, password))
            .map_err(|_| unusable("sslkey", file, "it is no key, or sslpassword is wrong"))?;
        let matched = builder.set_private_key(&key);
        let matched = matched.and_then(|()| builder.check_private_key());
        matched.map_err(|_| unusable("sslkey", file, "it does not belong to sslcert"))
    }
}

/// Replaces the system's authorities, which the builder starts with.
fn trust_only(builder: &mut SslConnectorBuilder, file: &Path) -> Result<(), String> {
    let roots = X509::stack_from_pem(&read("sslrootcert", file)?).unwrap_or_default();
    if roots.is_empty() {
        return Err(unusable("sslrootcert", file, "it holds no PEM certificate"));
    }
    let broken = |error| unusable("sslrootcert", file, error);
    let mut store = X509StoreBuilder::new().map_err(broken)?;
    for root in roots {
        store.add_cert(root).map_err(broken)?;
    }
    builder.set_cert_store(store.build());
    Ok(())
}

/// Unlike OpenSSL, libpq also finds an IP address among a certificate's host names.
fn accept_address_as_name(builder: &mut SslConnectorBuilder, host: &str) {
    let host = host.to_owned();
    builder.set_verify_callback(SslVerifyMode::PEER, move |valid, check| {
        valid
            || check.error().as_raw() == ADDRESS_MISMATCH
                && check.current_cert().is_some_and(|c| names(c, &host))
    });
}

fn names(certificate: &X509Ref, address: &str) -> bool {
    let alternatives = certificate.subject_alt_names();
    let alternatives = || alternatives.iter().flatten();
    let mut common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    let common = common.next().map(|name| name.data().as_slice());
    alternatives().any(|name| name.dnsname() == Some(address))
        || alternatives().all(|name| name.ipaddress().is_none())
            && common == Some(address.as_bytes())
}

fn read(keyword: &str, file: &Path) -> Result<Vec<u8>, String> {
    crate::file::read(file).map_err(|error| unusable(keyword, file, error))
}

fn unusable(keyword: &str, file: &Path, reason: impl std::fmt::Display) -> String {
    format!("cannot use {keyword} {file:?}: {reason}")
}
