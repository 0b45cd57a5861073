//! libpq's keywords, gathered from the string, then the service file, then `PG*` variables.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use super::{
    files,
    keywords::{KEYWORDS, is_known, keyword},
    misreading, syntax,
};
use crate::error::Error;

/// Reads an environment variable. Tests pass their own.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Whether the variables can stand in for a whole string.
pub(super) fn name_a_database(environment: Environment<'_>) -> bool {
    let names = ["PGHOST", "PGHOSTADDR", "PGDATABASE", "PGSERVICE"];
    let mut values = names.into_iter().filter_map(environment);
    values.any(|value| !value.is_empty())
}

pub(super) struct Parameters {
    values: BTreeMap<&'static str, String>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub(super) fn gather(text: &str, environment: Environment<'_>) -> Result<Self, Error> {
        let (pairs, scheme) = syntax::parse(text)?;
        // A secret that was never filled in must not lead to whatever server the defaults find.
        let is_left_to_variables = text.is_empty() && name_a_database(environment);
        if pairs.is_empty() && scheme.is_none() && !is_left_to_variables {
            return Err(syntax::wrong_form("is empty"));
        }
        let mut values = by_keyword(pairs)?;
        let home = environment("HOME").map(PathBuf::from);

        let service = values.get("service").cloned();
        let service = service.or_else(|| environment("PGSERVICE"));
        if let Some(service) = service.filter(|name| !name.is_empty()) {
            misreading::check("service", &service)?;
            let named = environment("PGSERVICEFILE").map(PathBuf::from);
            let own = home.as_ref().filter(|_| named.is_none());
            let own = own.map(|home| home.join(".pg_service.conf"));
            let system = environment("PGSYSCONFDIR").map(PathBuf::from);
            let system = system.map(|folder| folder.join("pg_service.conf"));
            let pairs = files::service(&service, named, own.into_iter().chain(system))?;
            for (keyword, value) in by_keyword(pairs)? {
                values.entry(keyword).or_insert(value);
            }
        }
        for (keyword, variable) in KEYWORDS {
            if let Some(value) = variable.and_then(environment) {
                values.entry(keyword).or_insert(value);
            }
        }
        values.retain(|_, value| !value.is_empty());
        if let Some((keyword, _)) = values.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Error::settings(format!("`{keyword}` holds a NUL byte")));
        }
        for (keyword, value) in &values {
            misreading::check(keyword, value)?;
        }
        if let Some(scheme) = scheme.filter(|scheme| scheme.wants_tls()) {
            let system = values
                .get("sslrootcert")
                .is_some_and(|roots| roots == "system");
            let least = if system { "verify-full" } else { "require" };
            let mode = values.entry("sslmode").or_insert_with(|| least.to_owned());
            if ["disable", "allow", "prefer"].contains(&mode.to_lowercase().as_str()) {
                return Err(Error::settings(format!(
                    "the scheme {scheme} asks for TLS, and `sslmode` does not: set it to require or verify-full"
                )));
            }
        }
        Ok(Self { values, home })
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str)
    }

    /// The items of a comma-separated list, empty ones included.
    pub(super) fn list(&self, keyword: &str) -> Vec<&str> {
        let items = self.get(keyword).into_iter().flat_map(|v| v.split(','));
        items.map(str::trim).collect()
    }

    pub(super) fn number<T: FromStr>(&self, keyword: &str) -> Result<Option<T>, Error> {
        let number = self.get(keyword).map(|value| value.trim().parse());
        let invalid = |_| Error::settings(format!("`{keyword}` must be a whole number"));
        number.transpose().map_err(invalid)
    }

    pub(super) fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.get(keyword) else {
            return Ok(None);
        };
        match choices.iter().find(|c| c.0.eq_ignore_ascii_case(value)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
                let names = names.join(", ");
                Err(Error::settings(format!(
                    "`{keyword}` must be one of: {names}"
                )))
            }
        }
    }

    /// Where libpq looks for a file that the parameters do not name.
    pub(super) fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(name))
    }
}

fn by_keyword(pairs: syntax::Pairs) -> Result<BTreeMap<&'static str, String>, Error> {
    let mut values = BTreeMap::new();
    let mut follows_password = false;
    let last_at_sign = pairs
        .iter()
        .rposition(|(key, value)| key.contains('@') || value.contains('@'));
    for (index, (key, value)) in pairs.into_iter().enumerate() {
        if let Some(keyword) = keyword(&key) {
            follows_password = keyword.ends_with("password");
            values.insert(keyword, value);
        } else if !is_known(&key) {
            // The key may be part of a badly escaped password, or a whole one in base64.
            let is_word = key.chars().all(|c| c.is_alphabetic() || "_-".contains(c));
            let is_padding = value.is_empty() || value.starts_with('=');
            let may_be_secret = follows_password || Some(index) <= last_at_sign || is_padding;
            return Err(Error::settings(if is_word && !may_be_secret {
                format!("`{key}` is not a Postgres connection parameter: correct or remove it")
            } else {
                let advice = syntax::ESCAPE_ADVICE;
                format!("the Postgres connection string has an unknown parameter; {advice}")
            }));
        }
    }
    Ok(values)
}
