use super::*;

fn build_map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn resolve_fleet(entries: &[(&str, &str)]) -> Result<Settings, SettingsErrors> {
    Settings::resolve(&SettingLayers { fleet: build_map(entries), ..SettingLayers::default() })
}

fn get_error_message(entries: &[(&str, &str)]) -> String {
    resolve_fleet(entries).unwrap_err().to_string()
}

/// Keys are given without `job.autoscaler.`, unless they start with `kubernetes`.
fn build_flink_layers(entries: &[(&str, &str)]) -> SettingLayers {
    let prefixed = |&(key, value): &(&str, &str)| match key.starts_with("kubernetes") {
        true => (key.into(), value.into()),
        false => (format!("{FLINK_PREFIX}{key}"), value.into()),
    };
    SettingLayers {
        flink_configuration: entries.iter().map(prefixed).collect(),
        ..SettingLayers::default()
    }
}

fn resolve_flink(entries: &[(&str, &str)]) -> Settings {
    Settings::resolve(&build_flink_layers(entries)).unwrap()
}

fn get_note_kinds(settings: &Settings) -> Vec<NoteKind> {
    settings.notes.iter().map(|note| note.kind).collect()
}

#[test]
fn the_generated_pages_are_current() {
    for (name, page) in
        [("settings", render_reference_page()), ("builtin-options", render_built_in_page())]
    {
        let path = format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == page,
            "{path} is stale: run UPDATE_DOCS=1 cargo test --lib settings"
        );
    }
}

#[test]
fn defaults_come_from_the_table() {
    let settings = Settings::default();
    assert_eq!(settings.mode, Mode::Auto);
    assert_eq!(settings.policy.scale_down_interval, 3600.0);
    assert_eq!(settings.policy.utilization_target, None);
    assert_eq!(settings.effective["poll.interval"].origin, SettingOrigin::Default);
}

#[test]
fn durations_are_parsed_in_common_formats() {
    for (seconds, texts) in [
        (
            86_400.0,
            &[
                "24h",
                "24 hour",
                "24 Hours",
                "1d",
                "1 DAY",
                "PT24H",
                "pt24h",
                "P1D",
                " 24H\n",
                "86400000 ms",
            ][..],
        ),
        (5400.0, &["1h30m", "1h 30m", "1.5h", "90 min", "90M", "1 hour, 30 minutes"]),
        (0.0, &["0", "0s"]),
    ] {
        for text in texts {
            let settings = resolve_fleet(&[("scale-down-interval", text)]).unwrap();
            assert_eq!(settings.policy.scale_down_interval, seconds, "{text}");
        }
    }
}

#[test]
fn invalid_values_are_rejected_with_their_cause() {
    for (key, value, cause) in [
        ("scale-down.interval", "24", "needs a unit"),
        ("scale-down.interval", "", "expected a duration"),
        ("scale-down.interval", "-1h", "from 0 to 90d"),
        ("scale-down.interval", "1 month", "expected a duration"),
        ("scale-down.interval", "1,800s", "ambiguous"),
        ("poll.interval", "0", "from 100ms"),
        ("poll.interval", "30m", "at most metrics.window, which is 15m (default)"),
        ("utilization.target", "70", "1% to 100%"),
        ("utilization.target", "0", "from 0.01"),
        ("utilization.target", "NaN", "expected a number"),
        ("vertex.max-parallelism", "2.5", "whole number"),
        ("vertex.min-parallelism", "300", "at most vertex.max-parallelism"),
        ("vertex.exclude.ids", "sink", "32 hex digits"),
        ("mode", "true", "auto, advise or off"),
        ("url", "flink:8081", "http or https"),
    ] {
        let message = get_error_message(&[(key, value)]);
        assert!(message.starts_with(key) && message.contains(cause), "{message}");
    }
}

#[test]
fn higher_layers_take_precedence_and_origins_are_recorded() {
    let settings = Settings::resolve(&SettingLayers {
        fleet: build_map(&[
            ("scale-down.interval", "2h"),
            ("restart.time", "1m"),
            ("mode", "Advise"),
        ]),
        flink_configuration: build_map(&[
            ("job.autoscaler.scale-down.interval", "3h"),
            ("job.autoscaler.restart.time", "90000"),
            ("job.autoscaler.target.utilization", "0.6"),
            ("job.autoscaler.enabled", "true"),
            ("job.autoscaler.quota.cpu", "8"),
            ("metrics.window", "nonsense"),
        ]),
        annotations: build_map(&[
            ("tidemark.dev/scale-down-interval", "24h"),
            ("example.com/mode", "x"),
        ]),
    })
    .unwrap();
    assert_eq!(settings.mode, Mode::Advise);
    assert_eq!(settings.policy.scale_down_interval, 86_400.0);
    assert_eq!(settings.policy.restart_time, Some(90.0));
    assert_eq!(settings.policy.utilization_target, Some(0.6));
    assert_eq!(
        ["mode", "restart.time", "scale-down.interval"].map(|key| settings.effective[key].origin),
        [SettingOrigin::Fleet, SettingOrigin::FlinkConfiguration, SettingOrigin::Annotation]
    );
}

#[test]
fn every_unknown_key_is_reported_with_the_nearest_valid_one() {
    let errors = Settings::resolve(&SettingLayers {
        annotations: build_map(&[
            ("tidemark.dev/scaledown-intervall", "24h"),
            ("tidemark.dev/max-parallelism", "8"),
            ("tidemark.dev/stateless", "maybe"),
        ]),
        ..SettingLayers::default()
    })
    .unwrap_err();
    let causes: Vec<_> = errors.0.iter().map(|error| error.cause.to_string()).collect();
    assert_eq!(
        causes,
        [
            "unknown setting, the nearest is tidemark.dev/vertex-max-parallelism",
            "unknown setting, the nearest is tidemark.dev/scale-down-interval",
            "expected true or false",
        ]
    );
}

#[test]
fn aliases_of_a_key_must_have_equal_values() {
    let agreeing = resolve_fleet(&[("utilization.target", "70 %"), ("target.utilization", "0.7")]);
    assert_eq!(agreeing.unwrap().policy.utilization_target, Some(0.7));
    let message =
        get_error_message(&[("scale-down.interval", "1h"), ("scale-down-interval", "24h")]);
    assert!(message.contains("scale-down-interval is the same setting"), "{message}");
}

#[test]
fn the_utilization_range_must_contain_its_target() {
    let message = get_error_message(&[("utilization.target", "0.9"), ("utilization.max", "0.8")]);
    assert!(message.contains("at least utilization.target"), "{message}");
}

#[test]
fn excluded_ids_become_rules() {
    let (a, b) = ("a".repeat(32), "B".repeat(32));
    for list in [format!("{a};{b}"), format!("['{b}', {a}]")] {
        let rules = resolve_fleet(&[("vertex.exclude.ids", &list)]).unwrap().policy.rules;
        let rules: Vec<_> = rules.into_iter().map(|r| (r.pattern, r.exclude)).collect();
        assert_eq!(rules, [(a.clone(), Some(true)), (b.to_lowercase(), Some(true))]);
    }
}

#[test]
fn every_built_in_option_is_honoured_or_noted_under_both_prefixes() {
    let honoured = "stabilization.interval=5 min, metrics.window=15 min, utilization.target=0.7, \
        target.utilization=0.7, utilization.max=1.0, utilization.min=0.4, \
        target.utilization.boundary=0.3, scale-down.interval=1 h, scale-up.grace-period=1 h, \
        scale-down.max-factor=0.6, scale-up.max-factor=100000.0, vertex.min-parallelism=1, \
        vertex.max-parallelism=200, vertex.exclude.ids=, catch-up.duration=30 min, \
        restart.time=5 min, scaling.parallelism-alignment.mode=balanced, excluded.periods=[], \
        scaling.key-group.partitions.adjust.mode=MAXIMIZE_UTILISATION, quota.cpu=8.0, \
        quota.memory=64 GB, memory.gc-pressure.threshold=1.0, memory.heap-usage.threshold=1.0, \
        memory.tuning.enabled=true, memory.tuning.overhead=0.3, \
        memory.tuning.maximize-managed-memory=true, \
        memory.tuning.scale-down-compensation.enabled=false, flink.rest-client.timeout=10 s";
    let superseded = "metrics.busy-time.aggregator restart.time-tracking.enabled \
        restart.time-tracking.limit backlog-processing.lag-threshold \
        observed-true-processing-rate.lag-threshold observed-true-processing-rate.switch-threshold \
        observed-true-processing-rate.min-observations observed-scalability.enabled \
        observed-scalability.min-observations observed-scalability.coefficient-min \
        scaling.effectiveness.detection.enabled scaling.effectiveness.threshold history.max.count \
        history.max.age scaling.event.interval";
    let plugins = "metrics.custom-evaluators scaling.custom-executors \
        metrics.custom-evaluator.mine.class scaling.custom-executor.mine.limit \
        scaling.parallelism-alignment.mode.mine.class";
    for prefix in ["", "kubernetes.operator.job.autoscaler."] {
        for (key, value) in honoured.split(", ").filter_map(|pair| pair.split_once('=')) {
            let settings = resolve_flink(&[(&format!("{prefix}{key}"), value)]);
            let set = |e: &EffectiveValue| {
                e.origin != SettingOrigin::Default && e.written_key.ends_with(key)
            };
            assert!(settings.effective.values().any(set), "{key}");
            assert!(settings.notes.is_empty() || key.ends_with("boundary"), "{key}");
        }
        for (keys, kind) in [
            ("enabled scaling.enabled", NoteKind::BuiltInSwitch),
            (superseded, NoteKind::Superseded),
            (plugins, NoteKind::Unsupported),
            ("scale-down.intervall", NoteKind::Unknown),
        ] {
            for key in keys.split(' ') {
                let settings = resolve_flink(&[(&format!("{prefix}{key}"), "false")]);
                assert_eq!(get_note_kinds(&settings), [kind], "{key}");
                assert_eq!(Settings { notes: vec![], ..settings }, Settings::default(), "{key}");
            }
        }
    }
}

#[test]
fn flink_time_units_are_parsed() {
    for (units, count) in [
        ("d day days", 1u64),
        ("h hour hours", 24),
        ("m min minute minutes", 1440),
        ("s sec secs second seconds", 86_400),
        (" ms milli millis millisecond milliseconds", 86_400_000),
        ("µs micro micros microsecond microseconds", 86_400_000_000),
        ("ns nano nanos nanosecond nanoseconds", 86_400_000_000_000),
    ] {
        for unit in units.split(' ') {
            let settings = resolve_flink(&[("scale-down.interval", &format!("{count} {unit}"))]);
            assert_eq!(settings.policy.scale_down_interval, 86_400.0, "{unit}");
        }
    }
}

#[test]
fn values_that_the_built_in_autoscaler_accepts_are_adjusted() {
    for (key, value, expected) in [
        ("scale-down.max-factor", "100", "1"),
        ("scale-down.interval", "365 d", "90d"),
        ("utilization.target", "0", "0.01"),
        ("vertex.max-parallelism", "2147483647", "32768"),
        ("vertex.min-parallelism", "0", "1"),
        ("vertex.min-parallelism", "300", "200"),
        ("metrics.window", "30 s", "1m"),
        ("scaling.parallelism-alignment.mode", "mine", "BALANCED"),
        ("vertex.exclude.ids", &format!("sink;{}", "a".repeat(32)), &"a".repeat(32)),
    ] {
        let settings = resolve_flink(&[(key, value)]);
        assert_eq!((&*settings.effective[key].value, settings.notes.len()), (expected, 1), "{key}");
        assert!(resolve_fleet(&[(key, value)]).is_err(), "{key}");
    }
    let mut layers = build_flink_layers(&[("utilization.max", "0.8")]);
    layers.fleet = build_map(&[("utilization.target", "0.85")]);
    assert_eq!(Settings::resolve(&layers).unwrap().policy.utilization_max, Some(0.85));
}

#[test]
fn values_that_the_built_in_autoscaler_rejects_are_rejected() {
    for entries in [
        &[("utilization.target", "70")][..],
        &[("scale-up.max-factor", "-1")],
        &[("metrics.window", "15")],
        &[("excluded.periods", "* * * * *")],
        &[("utilization.target", "0.9"), ("utilization.max", "0.8")],
    ] {
        assert!(Settings::resolve(&build_flink_layers(entries)).is_err(), "{entries:?}");
    }
}

#[test]
fn the_short_prefix_and_the_current_name_take_precedence() {
    let settings = resolve_flink(&[
        ("kubernetes.operator.job.autoscaler.scale-down.interval", "soon"),
        ("scale-down.interval", "2h"),
        ("scaling.key-group.partitions.adjust.mode", "EVENLY_SPREAD"),
        ("scaling.parallelism-alignment.mode", "Off"),
    ]);
    assert_eq!(settings.policy.scale_down_interval, 7200.0);
    assert_eq!(settings.policy.alignment, crate::scaling::Alignment::Off);
    assert_eq!(get_note_kinds(&settings), [NoteKind::Overridden; 2]);
}

#[test]
fn the_boundary_sets_unset_utilization_limits() {
    for (other, expected) in [
        (("enabled", "true"), (0.5, 0.9)),
        (("utilization.target", "0.9"), (0.7, 1.0)),
        (("utilization.max", "0.75"), (0.5, 0.75)),
        (("utilization.min", "0.95"), (0.95, 0.95)),
    ] {
        let policy = resolve_flink(&[("target.utilization.boundary", "0.2"), other]).policy;
        assert_eq!(policy.utilization_min.zip(policy.utilization_max), Some(expected));
    }
}

#[test]
fn tracking_discards_the_restart_time_of_a_flink_configuration() {
    for (tracking, expected) in [("TRUE", None), ("false", Some(120.0))] {
        let entries = [("restart.time", "2m"), ("restart.time-tracking.enabled", tracking)];
        assert_eq!(resolve_flink(&entries).policy.restart_time, expected);
    }
}

#[test]
fn built_in_switches_are_rejected_outside_the_flink_configuration() {
    assert!(get_error_message(&[("scaling.enabled", "false")]).contains("set mode"));
}

#[test]
fn excluded_periods_accept_both_list_formats_and_a_time_zone() {
    for list in ["* * 9,10 * * ?; 1:00-2:00", "['* * 9,10 * * ?', 1:00-2:00]"] {
        let settings =
            resolve_fleet(&[("excluded.periods", list), ("excluded.time-zone", "Asia/Tokyo")]);
        let periods = settings.unwrap().policy.excluded_periods;
        let is_excluded = [0.5, 1.5, 2.5, 16.5].map(|hour| periods.contains(hour * 3600.0));
        assert_eq!(is_excluded, [true, true, false, true], "{list}");
    }
    assert_eq!(
        get_note_kinds(&resolve_flink(&[("excluded.periods", "0 0 9 * * ?")])),
        [NoteKind::Doubtful]
    );
}

#[test]
fn a_setting_with_a_misspelled_prefix_is_rejected() {
    let resolve_annotation = |key| {
        Settings::resolve(&SettingLayers {
            annotations: build_map(&[(key, "advise")]),
            ..SettingLayers::default()
        })
    };
    for key in ["tidemark.io/mode", "tidemark/mode", "tidmark.dev/mode", "job.autoscaler.mode"] {
        assert!(
            resolve_annotation(key).unwrap_err().to_string().contains("spelled tidemark.dev/mode"),
            "{key}"
        );
    }
    for key in ["example.com/mode", "tidemark.example.com/mode", "tidemark.io/owner"] {
        assert_eq!(resolve_annotation(key).unwrap().mode, Mode::Auto, "{key}");
    }
    assert_eq!(resolve_fleet(&[("tidemark.dev/mode", "off")]).unwrap().mode, Mode::Off);
}
