//! One face for the readers of both formats.

use anyhow::Result;
use gpudecode::{
    Backend, DeviceReader, DeviceTable, HostReader, Input, IpcReaderBuilder, ParquetReaderBuilder,
    Plan,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::schema::types::SchemaDescriptor;

use crate::inputs::{Format, Found, ReadOptions};

pub enum Builder {
    Parquet(ParquetReaderBuilder),
    Ipc(IpcReaderBuilder),
}

macro_rules! forward {
    ($($method:ident($($borrow:tt)?) -> $output:ty;)+) => {
        $(pub fn $method($($borrow)? self) -> gpudecode::Result<$output> {
            match self {
                Self::Parquet(builder) => builder.$method(),
                Self::Ipc(builder) => builder.$method(),
            }
        })+
    };
}

impl Builder {
    pub fn open(file: &Found, backend: &Backend, options: &ReadOptions) -> Result<Self> {
        Self::new(&file.path, file, backend, options, ArrowReaderOptions::new())
    }

    /// `input` has the bytes of `file`.
    pub fn new<Kind>(
        input: impl Input<Kind>,
        file: &Found,
        backend: &Backend,
        options: &ReadOptions,
        for_parquet: ArrowReaderOptions,
    ) -> Result<Self> {
        if file.format == Format::Parquet {
            let builder = ParquetReaderBuilder::try_new_with_options(input, backend, for_parquet)?;
            let projection = parquet_projection(builder.parquet_schema(), file, options)?;
            return Ok(Self::Parquet(
                builder
                    .with_projection(projection)
                    .with_routing(options.route)
                    .with_dictionaries(options.dictionaries),
            ));
        }
        let builder =
            IpcReaderBuilder::try_new(input, backend)?.with_out_of_range(options.out_of_range);
        let projection = options.columns(
            builder.schema().fields().iter().map(|field| field.name().as_str()),
            &file.path,
        )?;
        Ok(Self::Ipc(
            builder
                .with_projection(projection)
                .with_routing(options.route)
                .with_dictionaries(options.dictionaries),
        ))
    }

    forward! {
        plan(&) -> Plan;
        read_all() -> DeviceTable;
        build_on_device() -> DeviceReader;
        build() -> HostReader;
    }
}

pub fn parquet_projection(
    schema: &SchemaDescriptor,
    file: &Found,
    options: &ReadOptions,
) -> Result<ProjectionMask> {
    let names = schema.root_schema().get_fields().iter().map(|field| field.name());
    Ok(ProjectionMask::roots(schema, options.columns(names, &file.path)?))
}
