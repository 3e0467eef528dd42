"""What type checkers see of a summary. Further percentiles are unknown to them."""

from typing import TypedDict

# fmt: off
Figures = TypedDict("Figures", {
    "rows": int, "invalid_rows": int, "groups": int, "kl_is_lower_bound": bool,
    "worst_rows": list[int] | list[list[int]], "worst_groups": list[int],
    "kl_mean": float, "kl_stderr": float, "reverse_kl_mean": float, "reverse_kl_stderr": float,
    "kl_min": float, "kl_p0.1": float, "kl_p1": float, "kl_p5": float, "kl_p10": float,
    "kl_p50": float, "kl_p90": float, "kl_p95": float, "kl_p99": float, "kl_p99.9": float,
    "kl_max": float,
    "top_agreement": float, "top_agreement_stderr": float,
    "top_k_agreement": float, "top_k_agreement_stderr": float,
    "entropy_p": float, "entropy_p_stderr": float, "entropy_q": float, "entropy_q_stderr": float,
    "cross_entropy_p": float, "cross_entropy_p_stderr": float,
    "cross_entropy_q": float, "cross_entropy_q_stderr": float,
    "perplexity_p": float, "perplexity_p_stderr": float,
    "perplexity_q": float, "perplexity_q_stderr": float,
    "perplexity_ratio": float, "perplexity_ratio_stderr": float,
    "log_perplexity_ratio": float, "log_perplexity_ratio_stderr": float,
    "perplexity_difference": float, "perplexity_difference_stderr": float,
    "loss_correlation": float,
    "true_probability_change": float, "true_probability_change_stderr": float,
    "true_probability_change_rms": float, "true_probability_change_rms_stderr": float,
    "true_probability_change_min": float, "true_probability_change_p0.1": float,
    "true_probability_change_p1": float, "true_probability_change_p5": float,
    "true_probability_change_p10": float, "true_probability_change_p25": float,
    "true_probability_change_p50": float, "true_probability_change_p75": float,
    "true_probability_change_p90": float, "true_probability_change_p95": float,
    "true_probability_change_p99": float, "true_probability_change_p99.9": float,
    "true_probability_change_max": float,
}, total=False)
# fmt: on
