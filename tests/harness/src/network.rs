//! Loopback ports and addresses.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};

/// A loopback port that stays reserved until this program ends, even while nothing listens on it.
///
/// It lies below the range that the kernel gives to outgoing connections, so a restarted server
/// finds it free. A UDP socket of the same number keeps other users of the harness away.
pub fn free_port() -> Result<u16> {
    static RESERVATIONS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    for _ in 0..1000 {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000));
        if let Ok(reservation) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            RESERVATIONS.lock().unwrap().push(reservation);
            return Ok(address.1);
        }
    }
    bail!("found no free loopback port between 20000 and 32000")
}

/// Tests create and delete freely, so they refuse a server that could be someone else's.
pub(crate) fn require_loopback(source: &str, host: &str) -> Result<()> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    ensure!(
        host == "localhost" || address.is_ok_and(|address| address.is_loopback()),
        "{source} names the host {host:?}, but tests use only loopback servers: \
         name 127.0.0.1, or unset it to have a server started"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_are_accepted() {
        for host in ["localhost", "127.0.0.1", "127.8.0.1", "::1", "[::1]"] {
            assert!(require_loopback("X", host).is_ok(), "{host}");
        }
        for host in ["", "0.0.0.0", "192.0.2.1", "127.0.0.1.invalid"] {
            assert!(require_loopback("X", host).is_err(), "{host}");
        }
    }
}
