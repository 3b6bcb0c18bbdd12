//! Tells an engine that is busy from a request that it can never take. Both get 429.

use serde_json::Value;

/// Whether the engine's own figures show that a request of `size` bytes would not fit even if it were idle.
///
/// Elasticsearch 9 charges a document about four times its size, on top of the request, against a tenth of the heap.
/// Its reason reads `… [all_bytes=…, primary_operation_bytes=…, max_primary_bytes=…]`.
pub fn can_never_fit(error: &Value, size: usize) -> bool {
    let reason = error.pointer("/root_cause/0").unwrap_or(error)["reason"]
        .as_str()
        .unwrap_or_default();
    let figure = |is_named: fn(&str) -> bool| {
        let mut figures = reason
            .split(['[', ']', ',', ' '])
            .filter_map(|word| word.split_once('='));
        figures
            .find(|(name, _)| is_named(name))?
            .1
            .parse::<usize>()
            .ok()
    };
    let (Some(charged), Some(limit)) = (
        figure(|name| name.ends_with("_operation_bytes")),
        figure(|name| name.starts_with("max_")),
    ) else {
        return false;
    };
    // At the primary's stage, the bytes that are in use already include the request itself.
    let is_at_primary = reason.contains("primary_operation_bytes");
    let own_share = if is_at_primary {
        figure(|name| name == "all_bytes").unwrap_or(0).min(size)
    } else {
        0
    };
    charged + own_share > limit
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::can_never_fit;

    #[test]
    fn only_the_requests_own_bytes_count() {
        let error = |stage: &str, all: usize, charged: usize| {
            let figures = format!(
                "replica_bytes=0, all_bytes={all}, {stage}_operation_bytes={charged}, max_x_bytes=100"
            );
            json!({ "reason": format!("rejected execution of {stage} operation [{figures}]") })
        };
        assert!(can_never_fit(&error("coordinating", 0, 101), 101));
        assert!(!can_never_fit(&error("coordinating", 90, 60), 60));
        assert!(can_never_fit(&error("primary", 22, 88), 22));
        assert!(!can_never_fit(&error("primary", 95, 40), 10));
        assert!(!can_never_fit(
            &json!({ "reason": "the queue is full" }),
            1000
        ));
    }
}
