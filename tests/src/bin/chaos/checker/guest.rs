//! oncebox as a guest in the application's database: it aborts nothing, and takes little room.

use super::{Census, Findings, Kind, Testimony};

pub(super) fn check(testimony: &Testimony, findings: &mut Findings) {
    for abort in &testimony.aborts {
        findings.add(Kind::Aborted, abort.clone());
    }
    for census in &testimony.censuses {
        let Census {
            node,
            fault,
            backends,
            allowed,
        } = census;
        if backends > allowed {
            let what =
                format!("{node} had {backends} backends during {fault}, and may have {allowed}");
            findings.add(Kind::TooManyBackends, what);
        }
    }
}
