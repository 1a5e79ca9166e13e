//! The command line.

use std::fs::{self, File};
use std::process::Command;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::reader::sample;
use crate::support::*;

/// A folder with `data/a.parquet`, to run commands in.
struct Workspace(TempDir, RecordBatch);

impl Workspace {
    fn new() -> Self {
        let (batch, file) = sample(2500);
        let workspace = Self(TempDir::new().unwrap(), batch);
        fs::create_dir(workspace.0.path().join("data")).unwrap();
        workspace.put("data/a.parquet", &file);
        workspace
    }

    fn put(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn open(&self, name: &str) -> File {
        File::open(self.0.path().join(name)).unwrap()
    }

    /// Checks the exit status, and returns standard output and standard error.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> (String, String) {
        self.run_after("true", &format!("{arguments} --device {}", device()), status)
    }

    /// The same in a shell that has run `setup`, and on the device that the arguments name.
    #[track_caller]
    fn run_after(&self, setup: &str, arguments: &str, status: i32) -> (String, String) {
        // The variable lets the tests run on another machine than the one that built them.
        let binary = std::env::var("CARGO_BIN_EXE_gpudecode")
            .unwrap_or(env!("CARGO_BIN_EXE_gpudecode").into());
        let output = Command::new("sh")
            .args(["-c", &format!("{setup} && exec \"$0\" {arguments} --route gpu"), &binary])
            .current_dir(&self.0)
            .output()
            .unwrap();
        let (stdout, stderr) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
        (stdout, stderr)
    }
}

#[test]
fn strings_as_views_or_with_offsets() {
    use arrow_schema::DataType::*;
    let workspace = Workspace::new();
    for (layout, expected) in [("views", [Utf8View, BinaryView]), ("offsets", [Utf8, Binary])] {
        workspace.run(&format!("decode data -o out.arrows --columns c1,c3 --strings {layout}"), 0);
        let schema = StreamReader::try_new(workspace.open("out.arrows"), None).unwrap().schema();
        assert!(schema.fields().iter().map(|field| field.data_type()).eq(&expected));
    }
}

#[test]
fn decode_writes_a_folder_as_one_stream_with_a_report() {
    let workspace = Workspace::new();
    let brotli = parquet::basic::Compression::BROTLI(Default::default());
    workspace.put(
        "data/no-extension",
        &write(&workspace.1, snappy().set_column_compression("c0".into(), brotli)),
    );
    workspace.put("data/_SUCCESS", b"");
    let (stdout, _) =
        workspace.run("decode data -o out.arrows --report report.json --columns c0,c1", 0);
    assert!(
        stdout.starts_with("5,000 rows in ")
            && stdout.contains("c0: decompressed on the CPU: no kernel for the codec brotli"),
        "{stdout}"
    );

    let written = collect(StreamReader::try_new(workspace.open("out.arrows"), None).unwrap());
    assert_eq!(written.num_rows(), 5000);
    assert_same(&written.slice(2500, 2500), &workspace.1.project(&[0, 1]).unwrap());
    let report: Value = serde_json::from_reader(workspace.open("report.json")).unwrap();
    let column = |index: usize| {
        json!(["name", "route", "decompress", "reason"].map(|key| &report["columns"][index][key]))
    };
    assert_eq!((&report["rows"], &report["out_of_range_codes"]), (&json!(5000), &json!(0)));
    assert_eq!(column(0), json!(["c0", "gpu", "mixed", "no kernel for the codec brotli"]));
    assert_eq!(column(1), json!(["c1", "gpu", "gpu", null]));
}

#[test]
fn decode_reads_a_shard_of_a_glob() {
    let workspace = Workspace::new();
    workspace.put("data/b.parquet", &sample(2500).1);
    let rows = [0, 1].map(|rank| {
        workspace.run(&format!("decode 'data/*' --rank {rank} --world-size 2 -o out.arrows"), 0);
        collect(StreamReader::try_new(workspace.open("out.arrows"), None).unwrap()).num_rows()
    });
    assert_eq!(rows, [2500, 2500]);
    workspace.run("decode data --rank 2 --world-size 2", 1);
}

#[test]
fn arrow_ipc_by_content_with_out_of_range_codes() {
    let workspace = Workspace::new();
    let codes = arrow_array::Int8Array::from(vec![1, 5, 0]);
    let column = arrays::unchecked_dictionary(&codes, &arrow_array::Int64Array::from(vec![7, 8]));
    workspace.put("codes", &write_ipc(&[batch([column])], Default::default(), true));
    assert!(
        workspace
            .run("decode codes", 1)
            .1
            .contains("column \"c0\": corrupt data: 1 dictionary codes")
    );
    let (stdout, _) =
        workspace.run("decode codes --out-of-range zero --dictionaries decode -o out.arrows", 0);
    assert!(stdout.contains("1 dictionary codes were out of range"));
    let written = collect(StreamReader::try_new(workspace.open("out.arrows"), None).unwrap());
    assert_eq!(**written.column(0), arrow_array::Int64Array::from(vec![8, 0, 7]));
    assert!(workspace.run("verify out.arrows", 0).0.contains("3 rows equal; 0 of 1"));
}

#[test]
fn failure_leaves_the_output_as_it_was() {
    let workspace = Workspace::new();
    workspace.put("out.arrows", b"old");
    workspace.put("data/b.parquet", &sample(2500).1[..9000]);
    assert!(
        workspace
            .run("decode data -o out.arrows", 1)
            .1
            .starts_with("error: data/b.parquet: corrupt data")
    );
    workspace.put("data/b.parquet", &write(&batch([workspace.1.column(1).clone()]), snappy()));
    assert!(workspace.run("decode data -o out.arrows", 1).1.contains("in data/a.parquet, but"));
    workspace.put(
        "data/b.parquet",
        &write_ipc(&[workspace.1.project(&[1]).unwrap()], Default::default(), true),
    );
    assert!(workspace.run("decode data -o out.arrows", 1).1.contains("different schemas"));
    assert_eq!(fs::read(workspace.0.path().join("out.arrows")).unwrap(), b"old");
    assert_eq!(fs::read_dir(&workspace.0).unwrap().count(), 2);
}

#[test]
fn bad_input_exits_with_1_and_wrong_usage_with_2() {
    let workspace = Workspace::new();
    workspace.put("notes.txt", b"hello");
    assert!(workspace.run("decode missing.parquet", 1).1.contains("missing.parquet"));
    assert!(workspace.run("decode notes.txt", 1).1.contains("not a Parquet or Arrow IPC file"));
    assert!(workspace.run("decode data --columns nope", 1).1.contains("no column \"nope\""));
    workspace.run("decode", 2);
    workspace.run("decode data --dictionaries some", 2);
}

#[test]
fn explain_keeps_names_from_steering_the_terminal() {
    let workspace = Workspace::new();
    let hostile =
        RecordBatch::try_from_iter([("é\u{1b}[2J\n", workspace.1.column(0).clone())]).unwrap();
    workspace.put("hostile.parquet", &write(&hostile, snappy()));
    let (stdout, _) = workspace.run("explain hostile.parquet", 0);
    let cells: Vec<&str> = stdout.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(cells, ["é\\u{1b}[2J\\n", "plain,rle,dictionary", "snappy", "gpu"]);
}

#[test]
fn verify_bench_and_doctor() {
    let workspace = Workspace::new();
    assert_eq!(
        workspace.run("verify data", 0).0,
        "data/a.parquet: 2500 rows equal; 0 of 4 columns on the CPU\n"
    );
    workspace.run("verify data --dictionaries preserve", 0);
    workspace.run("bench data --verify --json times.json --trace trace.json", 0);
    let times: Value = serde_json::from_reader(workspace.open("times.json")).unwrap();
    assert!(times["a.parquet"]["file"].is_f64() && times["a.parquet"]["pinned"].is_f64());
    for stage in ["read", "upload", "decompress", "decode"] {
        assert!(times["a.parquet"]["file_stages"][stage].as_f64().unwrap() > 0.0, "{stage}");
    }
    let trace: Vec<Value> = serde_json::from_reader(workspace.open("trace.json")).unwrap();
    assert!(trace.iter().any(|span| span["name"] == "snappy_index" && span["cat"] == "Decompress"));
    let (doctor, _) = workspace.run("doctor", 0);
    assert_ne!(doctor.contains("ready"), doctor.contains("No GPU can be used"));

    // The stock reader returns no rows from this file.
    let mut differs = handmade::Handmade::new("required int32 a").page(
        1,
        parquet::basic::Encoding::PLAIN,
        vec![0; 4],
    );
    differs.total_rows = Some(0);
    workspace.put("data/b.parquet", &differs.finish());
    assert!(
        workspace
            .run("verify data", 1)
            .0
            .contains("b.parquet: FAILED: the stock reader returns fewer rows")
    );
}

#[test]
#[cfg(not(feature = "emulator-asan"))]
fn huge_claims_are_refused_under_a_cap_on_memory() {
    let workspace = Workspace::new();
    let impossible = crate::limits::impossible_claims().into_iter().map(|(file, _)| file);
    for file in impossible.chain(crate::limits::possible_claims()) {
        workspace.put("claim", &file);
        for device in ["cpu", "emulator"] {
            let (_, stderr) = workspace.run_after(
                "ulimit -d 2097152",
                &format!("decode claim --device {device}"),
                1,
            );
            assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
        }
    }
    assert!(
        workspace
            .run("decode data --limits columns=3", 1)
            .1
            .contains("4 is past the limit `columns` of 3")
    );
    workspace.run("decode data --limits rows=3", 2);
}

#[test]
#[cfg(not(feature = "emulator-asan"))]
fn only_strings_that_are_copied_count_against_a_cap_on_memory() {
    use crate::limits::repeats_of;
    let workspace = Workspace::new();
    let run = |file: handmade::Handmade, options: &str, status| {
        workspace.put("claim", &file.finish());
        let arguments = format!("decode claim --device cpu {options}");
        workspace.run_after("ulimit -d 2097152", &arguments, status).1
    };
    let huge = || repeats_of(1, 1 << 20, 100_000);
    run(repeats_of(0, 1 << 20, 100_000), "", 0);
    run(repeats_of(0, 4000, 10_000_000), "", 0);
    run(huge(), "--strings views", 0);
    run(huge(), "--dictionaries preserve", 0);
    assert!(run(huge(), "", 1).contains("out of memory"));
    // arrow-rs then copies the strings, and makes a dictionary of its own.
    let mixed = huge().page(1, parquet::basic::Encoding::PLAIN, handmade::prefixed(b"c"));
    assert!(run(mixed, "--dictionaries preserve", 1).contains("out of memory"));
}

#[test]
fn a_full_disk_leaves_nothing_half_written() {
    let workspace = Workspace::new();
    workspace.put("out.arrows", b"old");
    let (_, stderr) = workspace.run_after(
        "trap '' XFSZ && ulimit -f 16",
        "decode data -o out.arrows --device cpu",
        1,
    );
    assert!(stderr.starts_with("error: cannot write out.arrows"), "{stderr}");
    assert_eq!(fs::read(workspace.0.path().join("out.arrows")).unwrap(), b"old");
    assert_eq!(fs::read_dir(&workspace.0).unwrap().count(), 2);
}

#[test]
fn output_goes_through_links_and_pipes_without_replacing_them() {
    let workspace = Workspace::new();
    workspace.put("target", b"old");
    workspace.run_after("ln -s target link", "decode data -o link --device cpu", 0);
    workspace.run_after(
        "mkfifo pipe && { cat pipe > copy & }",
        "decode data -o pipe --device cpu",
        0,
    );
    for name in ["target", "copy"] {
        assert_same(
            &collect(StreamReader::try_new(workspace.open(name), None).unwrap()),
            &workspace.1,
        );
    }
    assert!(
        workspace.0.path().join("link").is_symlink() && !workspace.0.path().join("pipe").is_file()
    );
}

#[test]
fn an_old_driver_or_gpu_gives_one_warning_and_the_cpu() {
    let workspace = Workspace::new();
    workspace.put("data/b.parquet", &sample(2500).1);
    workspace.put("driver.c", include_bytes!("support/driver.c"));
    for (version, expected) in [(11080, "the driver is too old"), (12000, "Relic: it is too old")] {
        let setup = format!(
            "cc -shared -fPIC -DVERSION={version} driver.c -o libcuda.so.1 && ln -sf libcuda.so.1 libcuda.so && export LD_LIBRARY_PATH=$PWD"
        );
        let (stdout, stderr) = workspace.run_after(&setup, "decode data", 0);
        assert!(stdout.starts_with("5,000 rows") && stdout.contains("on CPU"), "{stdout}");
        assert!(
            stderr.starts_with("warning: ")
                && stderr.contains(expected)
                && stderr.lines().count() == 1,
            "{stderr}"
        );
        assert!(workspace.run_after(&setup, "decode data --device cuda", 1).1.contains(expected));
    }
}
