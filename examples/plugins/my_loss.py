"""CISPO, which clips a token's weight and never drops its gradient. In an RPR stage: `loss: my_loss:cispo`."""


def cispo(logprobs, old_logprobs, advantages, *, config):
    weight = (logprobs - old_logprobs).detach().exp().clamp(config.ratio_min, config.ratio_max)
    return -weight * advantages * logprobs
