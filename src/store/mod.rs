//! Datasets in the stores of the `object_store` crate.

mod object;
mod parts;
mod shared;
#[cfg(feature = "cloud")]
mod urls;

use std::io;
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::{Dataset, FileSystem, RemoteFile, Result};
use object::Object;
pub(crate) use shared::release_memory;
use shared::spawn;

impl Dataset {
    /// Finds files in a store. An object that changes afterwards is an error when it is read.
    ///
    /// Requests run on threads of the library's own. This and the builder's `try_new` wait for them.
    ///
    /// ```no_run
    /// # let store = std::sync::Arc::new(object_store::memory::InMemory::new());
    /// let dataset = gpudecode::Dataset::in_store(store, ["trips/2020-*.parquet"])?;
    /// # Ok::<(), gpudecode::Error>(())
    /// ```
    pub fn in_store(
        store: Arc<dyn ObjectStore>,
        paths: impl IntoIterator<Item: AsRef<std::path::Path>>,
    ) -> Result<Self> {
        Self::find_in(&Store { store, prefix: String::new() }, paths)
    }
}

#[derive(Clone)]
struct Store {
    store: Arc<dyn ObjectStore>,
    /// What stands before a key in a file's path.
    prefix: String,
}

impl Store {
    /// `has_folders` is false where most servers would refuse to list one.
    fn find(&self, key: &str, has_folders: bool) -> io::Result<Vec<Arc<dyn RemoteFile>>> {
        let (store, key) = (self.store.clone(), Path::parse(key).map_err(io::Error::other)?);
        let found = spawn(async move {
            // Some servers answer for a folder too, as for an empty object.
            match if key.is_root() { None } else { Some(store.head(&key).await) } {
                Some(Ok(object)) if object.size > 0 => return Ok(vec![object]),
                None | Some(Ok(_) | Err(object_store::Error::NotFound { .. })) => {}
                Some(Err(error)) => return Err(without_secrets(error)),
            }
            match store.list(Some(&key)).try_collect::<Vec<ObjectMeta>>().await {
                Err(_) if !has_folders => Ok(Vec::new()),
                listed => listed.map_err(without_secrets),
            }
        });
        // Tools mark folders with empty objects.
        let files = found()?.into_iter().filter(|object| object.size > 0);
        Ok(files.map(|object| Arc::new(Object::new(self, object)) as _).collect())
    }
}

impl FileSystem for Store {
    fn list(&self, path: &str) -> io::Result<Vec<Arc<dyn RemoteFile>>> {
        self.find(path, true)
    }
}

/// A refusal's body can quote the request, with its key and token. Only its code is kept.
fn without_secrets(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let (before, body) = text.split_at(text.find(['<', '{']).unwrap_or(text.len()));
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    io::Error::new(io::Error::from(error).kind(), [before, code.unwrap_or("")].concat())
}
