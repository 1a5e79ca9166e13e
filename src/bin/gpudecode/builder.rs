//! Opens a file with the command's options.

use anyhow::Result;
use gpudecode::{
    AnyReaderBuilder, Backend, Dataset, DatasetReaderBuilder, Input, IpcReaderBuilder,
    ParquetReaderBuilder,
};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ArrowBinaryType, ArrowStringType, ProjectionMask};
use parquet::schema::types::SchemaDescriptor;

use crate::inputs::{Format, Found, ReadOptions, Strings};

pub fn open(file: &Found, backend: &Backend, options: &ReadOptions) -> Result<AnyReaderBuilder> {
    open_input(&file.path, file, backend, options)
}

/// `input` has the bytes of `file`.
pub fn open_input<Kind>(
    input: impl Input<Kind>,
    file: &Found,
    backend: &Backend,
    options: &ReadOptions,
) -> Result<AnyReaderBuilder> {
    let builder: AnyReaderBuilder = if file.format == Format::Parquet {
        let builder =
            ParquetReaderBuilder::try_new_with_options(input, backend, for_parquet(options))?;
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
    Ok(configured(builder, options))
}

pub fn open_dataset(
    dataset: &Dataset,
    backend: &Backend,
    options: &ReadOptions,
) -> Result<DatasetReaderBuilder> {
    let builder =
        DatasetReaderBuilder::try_new_with_options(dataset, backend, for_parquet(options))?;
    Ok(options.columns.iter().try_fold(builder, DatasetReaderBuilder::with_columns)?)
}

fn for_parquet(options: &ReadOptions) -> ArrowReaderOptions {
    let (strings, binary) = match options.strings {
        Strings::Stored => None,
        Strings::Offsets => Some((ArrowStringType::Utf8, ArrowBinaryType::Binary)),
        Strings::Views => Some((ArrowStringType::Utf8View, ArrowBinaryType::BinaryView)),
    }
    .unzip();
    ArrowReaderOptions::new().with_arrow_string_type(strings).with_arrow_binary_type(binary)
}

pub fn configured(builder: AnyReaderBuilder, options: &ReadOptions) -> AnyReaderBuilder {
    let builder = options
        .int96_unit
        .map(Into::into)
        .into_iter()
        .fold(builder, AnyReaderBuilder::with_int96_unit);
    builder.with_routing(options.route).with_dictionaries(options.dictionaries)
}

pub fn parquet_projection(
    schema: &SchemaDescriptor,
    file: &Found,
    options: &ReadOptions,
) -> Result<ProjectionMask> {
    let names = schema.root_schema().get_fields().iter().map(|field| field.name());
    Ok(ProjectionMask::roots(schema, options.columns(names, &file.path)?))
}
