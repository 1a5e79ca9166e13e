//! Reads ranges of one version of an object.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryStreamExt};
use object_store::{GetOptions, ObjectMeta, ObjectStore, coalesce_ranges};

use super::parts::Part;
use super::shared::{shared, spawn};
use super::{Store, without_secrets};
use crate::source::{Source, size};
use crate::{Fetch, Input, RemoteFile, Result};

/// A shorter gap between two ranges takes less time to download than to ask around.
const LONGEST_GAP: u64 = 256 << 10;
/// One connection is slow, so a longer range is shared among several.
const LONGEST_REQUEST: usize = 8 << 20;

#[derive(Clone)]
pub(super) struct Object {
    store: Arc<dyn ObjectStore>,
    listed: Arc<ObjectMeta>,
    path: Arc<str>,
}

impl Object {
    pub fn new(Store { store, prefix }: &Store, listed: ObjectMeta) -> Self {
        let path = format!("{prefix}{}", listed.location).into();
        Self { store: store.clone(), listed: listed.into(), path }
    }

    async fn range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let parts = Part::of_buffer(&shared()?.buffers, size(&range), LONGEST_REQUEST);
        let requests = parts.map_err(io::Error::other)?.into_iter().map(|part| {
            let (task, result) = self.clone().request(range.start, part).remote_handle();
            tokio::spawn(task);
            result
        });
        try_join_all(requests).await.map(Part::join)
    }

    /// Fills a part of the bytes from `start` on.
    async fn request(self, start: u64, mut part: Part) -> io::Result<Part> {
        let _turn = shared()?.requests.acquire().await;
        let range = start + part.range().start as u64..start + part.range().end as u64;
        let options = GetOptions::new().with_range(Some(range));
        let answer = self.store.get_opts(&self.listed.location, options).await;
        let answer = answer.map_err(without_secrets)?;
        if !is_same_version(&answer.meta, &self.listed) {
            return Err(io::Error::other("the object has changed since it was found"));
        }
        let wrong = || io::Error::other("the answer does not have the range's length");
        let (mut body, mut unfilled) = (answer.into_stream(), part.bytes());
        while let Some(bytes) = body.try_next().await.map_err(without_secrets)? {
            unfilled.split_off_mut(..bytes.len()).ok_or_else(wrong)?.copy_from_slice(&bytes);
        }
        unfilled.is_empty().then_some(part).ok_or_else(wrong)
    }
}

/// Listings and headers differ in how they quote tags, and in how exact their times are.
fn is_same_version(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    one.size == other.size
        && match (&one.e_tag, &other.e_tag) {
            (Some(one), Some(other)) => one.trim_matches('"') == other.trim_matches('"'),
            _ => one.last_modified.timestamp() == other.last_modified.timestamp(),
        }
}

#[doc(hidden)]
pub struct ByObject;

impl Input<ByObject> for (Arc<dyn ObjectStore>, ObjectMeta) {
    fn open(self) -> Result<Source> {
        let object = Object::new(&Store { store: self.0, prefix: String::new() }, self.1);
        (Arc::new(object) as Arc<dyn RemoteFile>).open()
    }
}

impl RemoteFile for Object {
    fn path(&self) -> &str {
        &self.path
    }

    fn size(&self) -> u64 {
        self.listed.size
    }

    fn fetch(&self, ranges: Vec<Range<u64>>) -> Fetch {
        let object = self.clone();
        Box::new(spawn(async move {
            coalesce_ranges(&ranges, |range| object.range(range), LONGEST_GAP).await
        }))
    }
}
