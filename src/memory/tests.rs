use std::sync::Arc;

use super::*;
use crate::scaling::{
    Counters, Graph, Input, MemoryBytes, MemoryUse, Observation, ShipStrategy, Vertex,
};
use crate::settings::Settings;

/// Joined by a keyed edge.
pub fn build_two_vertex_graph(parallelism: [u32; 2]) -> Graph {
    let vertex = |v: usize| Vertex {
        id: v.to_string(),
        parallelism: parallelism[v],
        max_parallelism: 1024,
        inputs: Vec::from_iter(
            (v == 1).then_some(Input { from: 0, ship_strategy: ShipStrategy::Hash }),
        ),
        ..Vertex::default()
    };
    Graph::new(vec![vertex(0), vertex(1)]).unwrap()
}

/// TaskManagers of 4 GiB and 4 slots, in Flink's default layout, that use 500 MiB of their heap.
pub fn build_idle_sizing<'a>(graph: &'a Graph, parallelism: &'a [u32]) -> MemorySizing<'a> {
    let present = MemoryLayout {
        heap: 1587,
        framework_heap: 128,
        off_heap: 128,
        network: 343,
        managed: 1372,
        metaspace: 256,
        overhead: 410,
    };
    let [heap_limit, heap, metaspace] = [1587.0, 500.0, 90.0].map(|size| size * MIB);
    MemorySizing {
        tuning: Settings::default().tuning,
        graph,
        parallelism,
        slots_per_task_manager: 4,
        buffers: NetworkBuffers::from_configuration(&BTreeMap::new()),
        current: present,
        peaks: MemoryBytes { heap_limit, heap, metaspace, managed: 0.0 },
        under_gc_pressure: false,
        keeps_heap: false,
        keeps_all: false,
    }
}

#[test]
fn components_follow_their_peaks_and_managed_memory_is_removed_only_if_unused() {
    let graph = build_two_vertex_graph([4, 4]);
    let mut resize = build_idle_sizing(&graph, &[4, 4]);
    let parts =
        |layout: MemoryLayout| (layout.heap, layout.network, layout.metaspace, layout.managed);
    assert_eq!(parts(resize.fit_within(4096)), (600, 64, 128, 0));
    assert!(resize.fit_within(4096).improves_on(&resize.current));
    assert_eq!(resize.fit_current_total().total(), 4096);
    assert_eq!(MemorySizing { keeps_all: true, ..resize }.fit_within(4096), resize.current);
    assert_eq!(MemorySizing { keeps_heap: true, ..resize }.fit_within(4096).heap, 1587);

    resize.peaks.managed = 1.0;
    assert_eq!(resize.fit_within(4096).managed, 1372);
    resize.tuning.maximize_managed = true;
    assert_eq!(parts(resize.fit_within(4096)), (600, 64, 128, 2766));
}

#[test]
fn the_heap_grows_with_the_load_on_one_task_manager() {
    let (wide, narrow) = (build_two_vertex_graph([8, 8]), build_two_vertex_graph([1, 1]));
    let mut fewer = build_idle_sizing(&wide, &[4, 4]);
    assert_eq!(fewer.compute_desired().heap, 1200);
    fewer.tuning.compensates = false;
    assert_eq!(fewer.compute_desired().heap, 600);
    assert_eq!(build_idle_sizing(&narrow, &[3, 3]).compute_desired().heap, 1800);
    assert_eq!(build_idle_sizing(&wide, &[16, 16]).compute_desired().heap, 600);
    assert_eq!(MemorySizing { under_gc_pressure: true, ..fewer }.compute_desired().heap, 2380);
}

#[test]
fn network_memory_covers_both_ends_of_each_edge_and_never_shrinks_a_component_in_use() {
    let graph = build_two_vertex_graph([4, 4]);
    let mut resize = build_idle_sizing(&graph, &[1000, 500]);
    // Four slots, each with (2 × 500 + 8) + (2 × 1000 + 8) buffers of 32 KiB.
    assert_eq!(resize.fit_within(4096).network, 377);
    resize.peaks =
        MemoryBytes { heap: 1500.0 * MIB, metaspace: 250.0 * MIB, managed: 1.0, ..resize.peaks };
    assert_eq!(resize.fit_within(4096), resize.current);
    let larger = resize.fit_within(4146);
    assert_eq!((larger.network, larger.metaspace, larger.heap), (377, 272, 1587));
}

fn build_writers(orc: &OrcConfig, heap: f64, record_size: f64, subtasks: u32) -> OrcWriters<'_> {
    OrcWriters { orc, heap: heap * MIB, record_size, subtasks }
}

#[test]
fn rows_are_the_share_of_the_heap_over_the_writers_and_the_padded_record() {
    let orc = OrcConfig { batch_rows: 16, ..Settings::default().orc };
    let advice =
        |heap, size, subtasks| build_writers(&orc, heap, size, subtasks).recommend_settings();
    // With the heap counted in kibibytes, the first came out as 56 rows (GOBBLIN-1290).
    assert_eq!(advice(2048.0, 1024.0, 1), Some(OrcSettings::default()));
    assert_eq!(advice(2048.0, 10.0, 1), Some(OrcSettings::default()));
    assert_eq!(
        advice(2048.0, 102_400.0, 1),
        Some(OrcSettings { rows: 582, ..OrcSettings::default() })
    );
    assert_eq!(
        advice(2048.0, 102_400.0, 4),
        Some(OrcSettings { rows: 145, pool: 0.125, stripe: 34 << 20 })
    );
    assert_eq!(advice(256.0, 1e6, 4), None);
}

#[test]
fn advice_always_fits_and_is_absent_only_if_the_tightest_settings_do_not() {
    let (mut random, mut advised) = (fastrand::Rng::with_seed(1290), 0);
    for _ in 0..5000 {
        let mut between = |min: f64, max: f64| min * (max / min).powf(random.f64());
        let orc = OrcConfig {
            open_files: between(1.0, 50.0) as u32,
            batch_rows: between(1.0, 2000.0) as u32,
            heap_share: between(0.05, 1.0),
            overhead_factor: between(1.0, 10.0),
            ..OrcConfig::default()
        };
        let writers =
            build_writers(&orc, between(100.0, 3e4), between(10.0, 1e7), between(1.0, 32.0) as u32);
        assert_eq!(
            writers.recommend_settings().is_some(),
            writers.compute_min_heap() <= writers.heap
        );
        if let Some(settings) = writers.recommend_settings() {
            assert!(
                writers.can_fit(settings)
                    && writers.compute_max_subtasks(settings) >= writers.subtasks,
                "{settings:?}"
            );
            assert!((1..=5000).contains(&settings.rows));
            advised += 1;
        }
    }
    assert!((1000..4900).contains(&advised), "{advised}");
}

#[test]
fn peaks_outlast_a_window_and_record_size_is_measured_from_deltas() {
    let (graph, mut watch) = (Arc::new(build_two_vertex_graph([1, 1])), MemoryTracker::default());
    let mut poll = |run, records_in, bytes_in, heap| {
        let counters = vec![Counters { records_in, bytes_in, ..Counters::default() }; 2];
        let observation = Observation {
            graph: graph.clone(),
            run,
            counters,
            checkpoint_bytes: None,
            memory: None,
        };
        let bytes = Some(MemoryBytes { heap, heap_limit: 100.0, ..MemoryBytes::default() });
        watch.record_usage(MemoryUse { bytes, ..MemoryUse::default() }, 60.0, 60.0, 100.0);
        watch.measure_record_size(&observation, &[1], 60.0, 100.0);
        (watch.get_record_size().map(|(size, _)| size), watch.get_peaks().unwrap().heap)
    };
    assert_eq!(poll(0, 1.0, 32_768.0, 10.0), (None, 10.0));
    assert_eq!(poll(0, 1000.0, 100_000.0, 90.0), (Some(100.0), 90.0));
    assert_eq!(poll(0, 1100.0, 600_000.0, 10.0), (Some(5000.0), 90.0));
    assert_eq!(poll(1, 100.0, 20_000.0, 10.0), (Some(5000.0), 90.0));
    assert_eq!(poll(1, 100.0, 20_000.0, 10.0), (Some(5000.0), 10.0));
    assert_eq!(poll(1, 100.0, 20_000.0, 10.0), (Some(200.0), 10.0));
}

const TIGHT: OrcSettings = OrcSettings { rows: 100, pool: 0.125, stripe: 8 << 20 };

#[test]
fn appending_to_a_core_site_preserves_every_byte() {
    let entries = "<property>\r\n<name> orc.stripe.size </name><value><![CDATA[1024]]></value></property>\
                   <property name='orc.memory.pool' value='0.3'/><!-- </configuration> -->\
                   <property><name>key</name><value>a&amp;b é</value><final>true</final></property>";
    let head =
        format!("<?xml version='1.0'?>\r\n<!DOCTYPE configuration>\r\n<configuration>{entries}");
    let tail = "</configuration >\r\n<!-- </configuration> -->";
    for byte_order_mark in ["", "\u{feff}"] {
        let text = format!("{byte_order_mark}{head}{tail}");
        let file = CoreSite::parse(&text).unwrap();
        assert_eq!(file.read_settings(), Ok(OrcSettings { rows: 5000, pool: 0.3, stripe: 1024 }));
        let written = file.append_settings(TIGHT).unwrap();
        assert!(written.starts_with(&head) && written.ends_with(tail), "{written}");
        assert_eq!(CoreSite::parse(&written).unwrap().read_settings(), Ok(TIGHT));
    }
    for empty in [CoreSite::EMPTY, "<configuration/>", "<configuration xmlns:xi='x' />\n"] {
        let written = CoreSite::parse(empty).unwrap().append_settings(TIGHT).unwrap();
        assert_eq!(CoreSite::parse(&written).unwrap().read_settings(), Ok(TIGHT), "{written}");
    }
}

#[test]
fn a_core_site_that_cannot_be_appended_to_reports_the_cause() {
    let entry = |rest: &str| {
        format!(
            "<configuration><property><name>orc.stripe.size</name>{rest}</property></configuration>"
        )
    };
    for (text, cause) in [
        (entry("<value>4096</value><final>true</final>"), "makes orc.stripe.size final"),
        (entry("<value>64m</value>"), "orc.stripe.size is not a number"),
        (entry("<value>"), "not well-formed"),
        (format!("<configuration>{}", "<a>".repeat(300_000)), "ends inside an element"),
        ("fs.defaultFS=hdfs://lake".into(), "no <configuration>"),
        ("<beans/>".into(), "no <configuration>"),
    ] {
        let error =
            CoreSite::parse(&text).and_then(|file| file.append_settings(TIGHT)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
