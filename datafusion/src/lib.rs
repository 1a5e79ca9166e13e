//! Decodes the Parquet scans of DataFusion through a [`Backend`].
//!
//! ```no_run
//! use datafusion::prelude::SessionContext;
//! use gpudecode::{Backend, Device, Routing};
//!
//! let context = SessionContext::new();
//! gpudecode_datafusion::register(&context, &Backend::new(Device::Auto)?, Routing::Auto);
//! # Ok::<(), gpudecode::Error>(())
//! ```

mod morsels;
mod predicate;
mod scan;
mod source;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use gpudecode::{Backend, Routing};

use source::GpuSource;

/// Makes later queries decode Parquet through `backend`. Without a GPU, it changes nothing.
///
/// With [`Routing::Auto`], small reads are left to DataFusion.
pub fn register(context: &SessionContext, backend: &Backend, routing: Routing) {
    if backend.has_gpu() {
        let (state, rule) = (context.state_ref(), Decoding { backend: backend.clone(), routing });
        let mut state = state.write();
        let builder = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().to_owned());
        *state = builder.with_physical_optimizer_rule(Arc::new(rule)).build();
    }
}

/// It is the last rule, so all that can be pushed into a scan is there.
#[derive(Clone, Debug)]
struct Decoding {
    backend: Backend,
    routing: Routing,
}

impl Decoding {
    fn replace(&self, plan: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
        let scan = plan.downcast_ref::<DataSourceExec>()?;
        let (config, stock) = scan.downcast_to_file_source::<ParquetSource>()?;
        let mut config = config.clone();
        config.file_source = Arc::new(GpuSource::new(self, stock, &config)?);
        Some(Arc::new(scan.clone().with_data_source(Arc::new(config))))
    }
}

impl PhysicalOptimizerRule for Decoding {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replace = |plan: Arc<dyn ExecutionPlan>| {
            Ok(self.replace(plan.as_ref()).map_or(Transformed::no(plan), Transformed::yes))
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "gpudecode"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
