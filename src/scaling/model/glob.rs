//! Globs (`*`, `?`) over vertex names, at a cost that no job's rules can make large.

use super::graph::Graph;
use super::policy::Policy;
use super::reason::{Hold, Reason};

/// Bytes that one pass of a job's rules over its vertex names may compare.
const MAX_MATCHING_COST: usize = 100_000_000;

/// Whether all of `name` matches `pattern`. Linear in `name`, except for a `?` between two `*`.
pub fn matches_glob(pattern: &str, name: &str) -> bool {
    let mut segments = pattern.split('*');
    let Some(mut rest) = segments.next().and_then(|prefix| strip_segment(name, prefix)) else {
        return false;
    };
    let Some(suffix) = segments.next_back() else { return rest.is_empty() };
    for segment in segments {
        let after = match segment.contains('?') {
            true => rest.char_indices().find_map(|(at, _)| strip_segment(&rest[at..], segment)),
            false => rest.split_once(segment).map(|(_, after)| after),
        };
        let Some(after) = after else { return false };
        rest = after;
    }
    let mut remaining = rest.chars().rev();
    suffix
        .chars()
        .rev()
        .all(|expected| remaining.next().is_some_and(|c| expected == '?' || expected == c))
}

fn strip_segment<'a>(text: &'a str, segment: &str) -> Option<&'a str> {
    let mut remaining = text.chars();
    let matches = segment
        .chars()
        .all(|expected| remaining.next().is_some_and(|c| expected == '?' || expected == c));
    matches.then_some(remaining.as_str())
}

/// Refuses rules whose worst case on these vertex names would delay other jobs.
pub fn check_matching_cost(graph: &Graph, policy: &Policy) -> Result<(), Hold> {
    let name_bytes: usize = graph.vertices().iter().map(|vertex| vertex.name.len()).sum();
    let estimate_cost = |pattern: &str| {
        let mut searched = pattern.split('*');
        // The prefix and the suffix are compared in place.
        let _ = (searched.next(), searched.next_back());
        let passes = searched.map(|segment| if segment.contains('?') { segment.len() } else { 1 });
        passes
            .max()
            .unwrap_or(0)
            .saturating_mul(name_bytes)
            .saturating_add(pattern.len() * graph.vertices().len())
    };
    let cost =
        policy.rules.iter().map(|rule| estimate_cost(&rule.pattern)).fold(0, usize::saturating_add);
    if cost <= MAX_MATCHING_COST {
        return Ok(());
    }
    let message = format!(
        "Matching the job's vertex rules against {name_bytes} bytes of vertex names may take {cost} \
         comparisons, and the limit is {MAX_MATCHING_COST}. Use vertex ids, or fewer globs."
    );
    Err(Hold::new(Reason::JobTooLarge, message))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scaling::model::policy::VertexRule;
    use crate::scaling::model::vertex::Vertex;
    use crate::scaling::tests::harness::build_vertex;
    use crate::scaling::tests::window_properties::build_seeded_config;

    proptest! {
        #![proptest_config(build_seeded_config(5000))]

        #[test]
        fn a_glob_matches_what_wildmatch_does(
            pattern in prop::collection::vec(prop::sample::select(&['a', 'é', '*', '?'][..]), 0..7),
            name in prop::collection::vec(prop::sample::select(&['a', 'é', 'b'][..]), 0..7),
        ) {
            let (pattern, name) = (String::from_iter(pattern), String::from_iter(name));
            let expected = wildmatch::WildMatch::new(&pattern).matches(&name);
            prop_assert_eq!(matches_glob(&pattern, &name), expected);
        }
    }

    #[test]
    fn only_rules_that_are_quadratic_in_a_large_job_are_refused() {
        let vertex = Vertex { inputs: Vec::new(), ..build_vertex(&"a".repeat(500), 1, 1.0).vertex };
        let graph = Graph::new(vec![vertex; 500]).unwrap();
        let check = |pattern: String| {
            let rules = vec![VertexRule { pattern, ..VertexRule::default() }; 256];
            check_matching_cost(&graph, &Policy { rules, ..Policy::default() })
                .map_err(|hold| hold.reason)
        };
        assert_eq!(check("*Sink: orders*".into()), Ok(()));
        assert_eq!(check(format!("*{}b*", "a?".repeat(200))), Err(Reason::JobTooLarge));
    }
}
