//! Gives each part of a file to the backend, or else to DataFusion's own reader.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileSource};
use datafusion::datasource::projection::ProjectionOpener;
use datafusion::error::Result;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, future};
use parking_lot::Mutex;

use crate::scan::Scan;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Debug)]
pub struct Morsels {
    pub scan: Arc<Scan>,
    pub stock: Arc<dyn Morselizer>,
}

impl Morsels {
    async fn planner(self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let Some(batches) = self.scan.clone().open(file.clone()).await? else {
            self.scan.count("left_to_datafusion", 1);
            return self.stock.plan_file(file);
        };
        let (source, stored) = (&self.scan.source, Arc::new(Opened(Some(batches).into())));
        let schema = source.table_schema().file_schema();
        let projected = ProjectionOpener::try_new(source.projection.clone(), stored, schema)?;
        let morsel = Box::new(Opened(Some(projected.open(file)?.await?).into()));
        Ok(Box::new(Planned(MorselPlan::new().with_morsels(vec![morsel]))))
    }
}

impl Morselizer for Morsels {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        Ok(Box::new(Planned(MorselPlan::new().with_pending_planner(self.clone().planner(file)))))
    }
}

struct Planned(MorselPlan);

impl MorselPlanner for Planned {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(self.0))
    }
}

struct Opened(Mutex<Option<Batches>>);

impl Opened {
    fn take(&self) -> Batches {
        self.0.lock().take().expect("it is read once")
    }
}

impl FileOpener for Opened {
    fn open(&self, _: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(future::ok(self.take()).boxed())
    }
}

impl Morsel for Opened {
    fn into_stream(self: Box<Self>) -> Batches {
        self.take()
    }
}

macro_rules! debug_by_name {
    ($($name:ident),+) => {$(
        impl Debug for $name {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )+};
}

debug_by_name!(Opened, Planned, Scan);
