-- Stores a script's changes to a period whose tier, sample or full state may have changed.
local shard = require("shard")
local log = require("log")
local periods = require("period")

local tier = {}
local rules, INFINITY = shard.rules, math.huge

function tier.flush_logs(period)
  if period.log_entries then
    log.flush_entries(period)
  end
  if period.next_log_entries then
    log.append_entries(period.key_prefix .. "next:", period.state.next, period.next_log_entries)
    period.next_log_entries = nil
  end
  if period.segment_changes then
    require("segment_log").flush_changes(period)
  end
end

local function publish_top_change(period)
  local state, rare_rules = period.state, require("rules")
  -- The version follows the clock, so that it is never reused after a failover or a period's drop.
  state.top_version = math.max(state.top_version + 1, shard.sent_us or require("common").get_time_us())
  local last = redis.call("ZRANGE", period.tier_key, rare_rules.top - 1, rare_rules.top - 1, "WITHSCORES")[2]
  state.top_cutoff = last and tonumber(last) or INFINITY
  -- Errors are ignored, because an ACL user has no channels unless they are granted.
  redis.pcall("PUBLISH", rare_rules.channel, period.name)
end

-- Stores the logs and the state. A tier that exceeds its capacity demotes up to `max_demotions` players.
function tier.save_period(period, max_demotions)
  local state = period.state
  if max_demotions and state.tier_size > rules.tier_capacity then
    require("tier_transition").trim_tier(period, max_demotions)
  end
  if
    state.player_count == state.tier_size
    and (state.exact_cutoff < INFINITY or state.live)
    and not state.repairing
  then
    require("generations").drop_generations(period)
    state.admission_cutoff, state.admission_member, state.exact_cutoff, state.exact_member =
      INFINITY, "", INFINITY, ""
    period.top_changed = true
  end
  tier.flush_logs(period)
  for prefix, generation in pairs({ [""] = state.live, ["next:"] = state.next }) do
    -- Halving a sample takes a millisecond, and a row's periods become due together, so a call halves one.
    if generation.sample_size > rules.max_sample_size and not tier.has_doubled_stride then
      tier.has_doubled_stride = true
      require("sample").double_stride(period.key_prefix .. prefix, generation)
    end
  end
  if period.top_changed then
    publish_top_change(period)
  end
  -- `change_count` can repeat after a failover. `touched_us` distinguishes the two states, as the log
  -- checksum does for a change outside the tier.
  state.change_count, state.touched_us =
    state.change_count + 1, shard.sent_us or require("common").get_time_us()
  periods.store_state(period)
end

return tier
