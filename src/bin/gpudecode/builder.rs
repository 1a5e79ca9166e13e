//! Opens a file with the command's options.

use anyhow::Result;
use gpudecode::{AnyReaderBuilder, Backend, Input, IpcReaderBuilder, ParquetReaderBuilder};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::schema::types::SchemaDescriptor;

use crate::inputs::{Format, Found, ReadOptions};

pub fn open(file: &Found, backend: &Backend, options: &ReadOptions) -> Result<AnyReaderBuilder> {
    open_input(&file.path, file, backend, options, ArrowReaderOptions::new())
}

/// `input` has the bytes of `file`.
pub fn open_input<Kind>(
    input: impl Input<Kind>,
    file: &Found,
    backend: &Backend,
    options: &ReadOptions,
    for_parquet: ArrowReaderOptions,
) -> Result<AnyReaderBuilder> {
    let builder: AnyReaderBuilder = if file.format == Format::Parquet {
        let builder = ParquetReaderBuilder::try_new_with_options(input, backend, for_parquet)?;
        let projection = parquet_projection(builder.parquet_schema(), file, options)?;
        builder.with_projection(projection).into()
    } else {
        let builder =
            IpcReaderBuilder::try_new(input, backend)?.with_out_of_range(options.out_of_range);
        let projection = options.columns(
            builder.schema().fields().iter().map(|field| field.name().as_str()),
            &file.path,
        )?;
        builder.with_projection(projection).into()
    };
    Ok(builder.with_routing(options.route).with_dictionaries(options.dictionaries))
}

pub fn parquet_projection(
    schema: &SchemaDescriptor,
    file: &Found,
    options: &ReadOptions,
) -> Result<ProjectionMask> {
    let names = schema.root_schema().get_fields().iter().map(|field| field.name());
    Ok(ProjectionMask::roots(schema, options.columns(names, &file.path)?))
}
