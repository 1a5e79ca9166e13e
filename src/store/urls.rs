//! Finds the store that a URL names.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;
use object_store::{ObjectStoreScheme, parse_url_opts};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Store, without_secrets};
use crate::dataset::{is_url, on_this_machine, within};
use crate::{Dataset, Error, FileSystem, RemoteFile, Result};

impl Dataset {
    /// As [`find`](Self::find), with the `object_store` crate's options for URLs, such as `aws_region`.
    /// They take precedence over the variables that start with `AWS_`, `GOOGLE_` or `AZURE_`.
    pub fn find_with_options(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        options: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let options = options.into_iter().map(|(name, value)| Ok((known(name)?, value)));
        let urls =
            Urls { options: options.try_collect::<_, _, Error>()?, stores: Mutex::default() };
        Self::found_by(paths, is_url, |path| match is_url(path) {
            true => check_for_secrets(&path.to_string_lossy()).and_then(|()| within(&urls, path)),
            false => on_this_machine(path),
        })
    }
}

fn known(name: String) -> Result<String> {
    let lower = name.to_ascii_lowercase();
    let is_known = lower.parse::<AmazonS3ConfigKey>().is_ok()
        || lower.parse::<GoogleConfigKey>().is_ok()
        || lower.parse::<AzureConfigKey>().is_ok();
    let unknown = || Error::InvalidArgument(format!("no store has the option {name:?}"));
    is_known.then_some(lower).ok_or_else(unknown)
}

/// Errors show URLs, so this one does not.
fn check_for_secrets(url: &str) -> Result<()> {
    let (scheme, rest) = url.split_once("://").expect("it is a URL");
    let (host, is_http) = (rest.split('/').next().unwrap_or(rest), scheme.starts_with("http"));
    // Azure's URLs have the container where others have a user. A password may hold a slash.
    let has_user = host.contains('@') && !scheme.starts_with("abfs")
        || host.contains(':') && rest.contains('@');
    // Otherwise the question mark belongs to a glob.
    let after = rest.rsplit('/').next().and_then(|name| name.split_once('?'));
    let has_query =
        is_http && rest.contains('?') || after.is_some_and(|(_, query)| query.contains('='));
    let problem = "a URL must have neither a user nor a query; give credentials as options";
    if has_user || has_query { Err(Error::InvalidArgument(problem.to_owned())) } else { Ok(()) }
}

struct Urls {
    options: Vec<(String, String)>,
    stores: Mutex<HashMap<String, Store>>,
}

impl Urls {
    fn options(&self, url: &Url) -> impl Iterator<Item = (String, String)> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| {
                ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|own| name.starts_with(own))
            });
        let plain = (url.scheme() == "http").then(|| ("allow_http".to_owned(), "true".to_owned()));
        variables.chain(plain).chain(self.options.iter().cloned())
    }
}

impl FileSystem for Urls {
    /// The path may have lost one of its first two slashes.
    fn list(&self, path: &str) -> io::Result<Vec<Arc<dyn RemoteFile>>> {
        let names = path.split('/').filter(|name| !name.is_empty()).collect_vec();
        let invalid = || io::Error::other("the URL has no bucket or host");
        let (origin, below) = names.split_at_checked(2).ok_or_else(invalid)?;
        let mut url = Url::parse(&origin.join("//")).map_err(io::Error::other)?;
        // Only in HTTP's URLs are names escaped.
        let is_escaped = url.scheme().starts_with("http");
        url.path_segments_mut().map_err(|()| invalid())?.extend(below.iter().map(|&name| {
            if is_escaped { percent_decode_str(name).decode_utf8_lossy() } else { name.into() }
        }));
        let (scheme, key) = ObjectStoreScheme::parse(&url).map_err(io::Error::other)?;
        let bucket =
            below[..below.len() - key.parts().count()].iter().map(|name| format!("{name}/"));
        let prefix = format!("{}/{}", origin.join("//"), bucket.format(""));
        let store = match self.stores.lock().entry(prefix.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let (store, _) =
                    parse_url_opts(&url, self.options(&url)).map_err(without_secrets)?;
                new.insert(Store { store: store.into(), prefix }).clone()
            }
        };
        store.find(key.as_ref(), scheme != ObjectStoreScheme::Http)
    }
}
