use burn::backend::ops::AttentionModuleOptions;
use burn::backend::ops::attention::attention_fallback;
use burn::backend::{Dispatch, DispatchTensor};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::accept;

pub(crate) fn attention(
    qkv: [DispatchTensor; 3],
    mask: Option<DispatchTensor>,
    bias: Option<DispatchTensor>,
    options: AttentionModuleOptions,
) -> DispatchTensor {
    let ours = accept("attention", &qkv.each_ref()).is_some();
    let [query, key, value] = qkv;
    if ours {
        // Expanded above the hook, so that its products are ours.
        return attention_fallback::<Dispatch>(query, key, value, mask, bias, options);
    }
    Stock.attention(query, key, value, mask, bias, options)
}
