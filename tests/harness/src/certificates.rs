//! Throwaway certificate authorities.

use anyhow::Result;
use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::symm::Cipher;
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, CrlNumber, SubjectAlternativeName,
};
use openssl::x509::{X509, X509CrlBuilder, X509Name, X509RevokedBuilder};

/// A certificate and its key.
#[derive(Debug)]
pub struct Identity {
    certificate: X509,
    key: PKey<Private>,
}

impl Identity {
    /// A new authority, which signs its own certificate.
    pub fn authority(name: &str) -> Result<Self> {
        Self::new(name, &[], None)
    }

    /// A certificate for `common_name`, valid for the `hosts` too.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<Self> {
        Self::new(common_name, hosts, Some(self))
    }

    fn new(common_name: &str, hosts: &[&str], issuer: Option<&Self>) -> Result<Self> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
        let name = name.build();

        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
        builder.set_subject_name(&name)?;
        builder
            .set_issuer_name(issuer.map_or(&name, |issuer| issuer.certificate.subject_name()))?;
        builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(2)?)?;
        builder.set_pubkey(&key)?;
        if issuer.is_none() {
            builder.append_extension(BasicConstraints::new().critical().ca().build()?)?;
        }
        if !hosts.is_empty() {
            let mut names = SubjectAlternativeName::new();
            for host in hosts {
                match host.parse::<std::net::IpAddr>() {
                    Ok(_) => names.ip(host),
                    Err(_) => names.dns(host),
                };
            }
            builder.append_extension(names.build(&builder.x509v3_context(None, None))?)?;
        }
        builder.sign(
            issuer.map_or(&key, |issuer| &issuer.key),
            MessageDigest::sha256(),
        )?;
        let certificate = builder.build();
        Ok(Self { certificate, key })
    }

    /// This authority's list of one revoked certificate, as PEM.
    pub fn revoke(&self, revoked: &Self) -> Result<Vec<u8>> {
        let long_ago = Asn1Time::from_unix(0)?;
        let mut entry = X509RevokedBuilder::new()?;
        entry.set_serial_number(revoked.certificate.serial_number())?;
        entry.set_revocation_date(&long_ago)?;

        let mut list = X509CrlBuilder::new()?;
        list.set_issuer_name(self.certificate.subject_name())?;
        list.set_last_update(&long_ago)?;
        list.set_next_update(&*Asn1Time::days_from_now(2)?)?;
        list.add_revoked(entry.build())?;
        let blank = X509::builder()?;
        let context = blank.x509v3_context(Some(&self.certificate), None);
        list.append_extension(AuthorityKeyIdentifier::new().issuer(true).build(&context)?)?;
        list.append_extension(CrlNumber::new(BigNum::from_u32(1)?)?.build()?)?;
        list.sign(&self.key, MessageDigest::sha256())?;
        Ok(list.build()?.to_pem()?)
    }

    /// The certificate, as PEM.
    pub fn certificate_pem(&self) -> Result<String> {
        Ok(String::from_utf8(self.certificate.to_pem()?)?)
    }

    /// The key, as PKCS#8 in PEM.
    pub fn key_pem(&self) -> Result<String> {
        Ok(String::from_utf8(self.key.private_key_to_pem_pkcs8()?)?)
    }

    /// The key, as PKCS#8 in DER.
    pub fn key_der(&self) -> Result<Vec<u8>> {
        Ok(self.key.private_key_to_pkcs8()?)
    }

    /// The key under a password, as PEM.
    pub fn encrypted_key_pem(&self, password: &str) -> Result<Vec<u8>> {
        let (cipher, password) = (Cipher::aes_256_cbc(), password.as_bytes());
        Ok(self
            .key
            .private_key_to_pem_pkcs8_passphrase(cipher, password)?)
    }

    /// The key and the certificate, as PKCS#12.
    pub fn key_store(&self, password: &str) -> Result<Vec<u8>> {
        let mut store = Pkcs12::builder();
        store.pkey(&self.key).cert(&self.certificate);
        Ok(store.build2(password)?.to_der()?)
    }

    /// The certificate alone, as PKCS#12.
    pub fn trust_store(&self, password: &str) -> Result<Vec<u8>> {
        let mut trusted = Stack::new()?;
        trusted.push(self.certificate.clone())?;
        Ok(Pkcs12::builder().ca(trusted).build2(password)?.to_der()?)
    }
}
