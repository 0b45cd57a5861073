//! Amazon RDS's IAM login, in which the password is a signed token.

use super::{passwords::PasswordSource, target::Target};
use crate::error::Error;

impl PasswordSource {
    /// Signs tokens for the host, port and user in `database_url`, with the credentials that the AWS SDK finds.
    ///
    /// # Errors
    /// If the string cannot be used, or names several hosts.
    #[cfg(feature = "aws")]
    pub fn rds_iam(database_url: &str) -> Result<Self, Error> {
        Target::parse(database_url)?.rds_passwords()
    }
}

impl Target {
    #[cfg(feature = "aws")]
    pub fn rds_passwords(&self) -> Result<PasswordSource, Error> {
        let ([server], Some(user)) = (&self.servers[..], self.login.get_user()) else {
            return Err(Error::settings(
                "an IAM token is for one host and one user: name just those in the database's URL",
            ));
        };
        let (server, user) = (server.to_string(), user.to_owned());
        Ok(PasswordSource::callback(move || {
            let (server, user) = (server.clone(), user.clone());
            async move { crate::aws::rds_token(&server, &user).await }
        }))
    }

    #[cfg(not(feature = "aws"))]
    pub fn rds_passwords(&self) -> Result<PasswordSource, Error> {
        Err(Error::settings(crate::error::NEEDS_AWS))
    }
}
