//! Vertices that are unsafe to rescale although Flink reports a maxParallelism above 1.
//!
//! [`RULES`] is the only list of them. Bounds, pins, edits of `spec.parallelism`, inherited
//! parallelism and groups all read it through `Vertex::find_restriction`.

/// What a rule matches.
#[derive(Debug, PartialEq)]
pub(super) enum RestrictionCondition {
    /// An operator with this name is anywhere in the vertex's chain.
    Operator(&'static str),
    /// The same, in a source vertex.
    SourceOperator(&'static str),
    /// The vertex has one input, and its chain starts with this operator.
    HeadOperator(&'static str),
    /// The vertex has one input, and these are in its head operator's and its producer's names.
    Edge { producer: &'static str, consumer: &'static str },
    /// A `SourceFunction` at parallelism 1.
    LegacySource,
    /// A source at parallelism 1 with no observed or declared splits, and no lag.
    OpaqueSource,
    /// Every input is GLOBAL.
    GlobalInputs,
    /// An input is CUSTOM, and no [`RestrictionKind::AnyChannelCount`] rule matched.
    CustomInput,
}

/// What a rule implies for the parallelism.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestrictionKind {
    /// A committer or coordinator, which is correct only with one subtask.
    Singleton,
    /// A source whose every subtask may emit every record. It may sleep on the task thread, so its
    /// busy time is not load.
    PollingSource,
    /// Only the first subtask receives records.
    GlobalInput,
    /// The partitioner may compute channel indexes from the parallelism at deployment.
    FixedChannelCount,
    /// The partitioner uses the running channel count, so the vertex is not restricted.
    AnyChannelCount,
}

/// A row of [`RULES`].
#[derive(Debug, PartialEq)]
pub struct RestrictionRule {
    pub(super) condition: RestrictionCondition,
    pub kind: RestrictionKind,
}

const fn define_rule(
    condition: RestrictionCondition,
    constraint: RestrictionKind,
) -> RestrictionRule {
    RestrictionRule { condition, kind: constraint }
}

/// The first matching rule wins, so exemptions follow every other rule that matches by name.
pub(super) static RULES: &[RestrictionRule] = {
    use self::RestrictionCondition::*;
    use self::RestrictionKind::*;
    &[
        // Flink's filesystem and Hive table sinks, and FileSink's compaction.
        define_rule(Operator("PartitionCommitter"), Singleton),
        define_rule(Operator("compact-coordinator"), Singleton),
        define_rule(Operator("CompactorCoordinator"), Singleton),
        // Paimon, and Flink's standard sink topology, which Delta uses.
        define_rule(Operator("Global Committer"), Singleton),
        // Paimon.
        define_rule(Operator("Compact Coordinator"), Singleton),
        define_rule(SourceOperator("-Monitor"), PollingSource),
        // Iceberg's sink and table maintenance.
        define_rule(Operator("IcebergFilesCommitter"), Singleton),
        define_rule(Operator("Trigger manager"), Singleton),
        define_rule(Operator("Lock remover"), Singleton),
        define_rule(SourceOperator("Monitor source"), PollingSource),
        // Hudi.
        define_rule(Operator("compact_plan_generate"), Singleton),
        define_rule(Operator("compact_commit"), Singleton),
        define_rule(Operator("cluster_plan_generate"), Singleton),
        define_rule(Operator("clustering_commit"), Singleton),
        define_rule(Operator("clean_commits"), Singleton),
        define_rule(SourceOperator("split_monitor"), PollingSource),
        // Exemptions: Hudi's bucket index, and Paimon's writers and reader.
        define_rule(HeadOperator("bucket_write"), AnyChannelCount),
        define_rule(HeadOperator("Writer :"), AnyChannelCount),
        define_rule(HeadOperator("Writer(write-only) :"), AnyChannelCount),
        define_rule(HeadOperator("dynamic-bucket-assigner"), AnyChannelCount),
        define_rule(Edge { producer: "-Monitor", consumer: "-Reader" }, AnyChannelCount),
        // Any connector. CustomInput covers Hudi's split_reader and Flink CDC's PostPartition.
        define_rule(LegacySource, PollingSource),
        define_rule(OpaqueSource, PollingSource),
        define_rule(GlobalInputs, GlobalInput),
        define_rule(CustomInput, FixedChannelCount),
    ]
};

/// The first rule that matches an operator in a vertex's `name` or in its plan node's
/// `description`. `producers` has the vertex name of each input.
pub fn match_operators(
    name: &str,
    description: &str,
    producers: &[&str],
) -> Option<&'static RestrictionRule> {
    let has_operator = |operator| [name, description].iter().any(|it| contains_word(it, operator));
    let head = get_head_operator(name);
    RULES.iter().find(|rule| match (&rule.condition, producers) {
        (RestrictionCondition::Operator(operator), _)
        | (RestrictionCondition::SourceOperator(operator), []) => has_operator(operator),
        (RestrictionCondition::HeadOperator(operator), [_]) => head.starts_with(operator),
        (RestrictionCondition::Edge { producer, consumer }, [producer_name]) => {
            contains_word(producer_name, producer) && head.ends_with(consumer)
        }
        _ => false,
    })
}

/// Strips the prefix that `pipeline.vertex-name-include-index-prefix` adds.
fn get_head_operator(name: &str) -> &str {
    let unprefixed = name.strip_prefix("[vertex-").and_then(|rest| rest.split_once(']'));
    let chain = unprefixed.map_or(name, |(_, chain)| chain);
    chain.split_once(" -> ").map_or(chain, |(head, _)| head)
}

/// Whether `word` occurs in `text` other than as part of a longer identifier.
fn contains_word(text: &str, word: &str) -> bool {
    let is_identifier = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(word).any(|(start, _)| {
        let extends_left =
            word.starts_with(is_identifier) && text[..start].ends_with(is_identifier);
        !extends_left && !text[start + word.len()..].starts_with(is_identifier)
    })
}

impl RestrictionRule {
    /// Sentences that give the hazard, the change to the job that removes it, and the override.
    pub fn describe(&self) -> String {
        let hazard = match self.condition {
            RestrictionCondition::Operator(operator)
            | RestrictionCondition::SourceOperator(operator) => {
                format!("Its operator {operator:?} must run as a single subtask.")
            }
            RestrictionCondition::LegacySource => {
                "It is a legacy source that may be non-parallel, so each \
                                        subtask could emit every record."
                    .into()
            }
            RestrictionCondition::OpaqueSource => {
                "It is a source that reports neither splits nor a backlog, \
                                        so each subtask could emit every record. If it has splits, \
                                        set splits in its spec.vertices rule, or source.splits."
                    .into()
            }
            RestrictionCondition::GlobalInputs => {
                "Its GLOBAL input reaches only its first subtask.".into()
            }
            RestrictionCondition::CustomInput
            | RestrictionCondition::HeadOperator(_)
            | RestrictionCondition::Edge { .. } => {
                "The custom partitioner of its input may use a fixed modulus, as Hudi's read.tasks \
                 and Flink CDC's pipeline parallelism do, so change its parallelism in the job."
                    .into()
            }
        };
        let unchain = match self.kind {
            RestrictionKind::Singleton => {
                " To unchain it, deploy the operators next to it at a parallelism of 2 or more \
                 (parallelism.default)."
            }
            RestrictionKind::PollingSource => {
                " To unchain the operators after it, add a rebalance()."
            }
            _ => "",
        };
        format!(
            "{hazard}{unchain} If rescaling it is safe, set rescalable: true in its spec.vertices \
             rule, or add its id to vertex.rescalable.ids."
        )
    }
}
