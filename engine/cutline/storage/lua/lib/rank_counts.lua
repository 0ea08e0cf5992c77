-- Counts the tier's players ahead of a sort key. The client adds those outside the tier, from its log cache.
local order = require("order")
local records = require("record")
local members = require("member")
local periods = require("period")

local rank_counts = {}

-- Returns the rank counts {sort value, member, ahead, players with a better score, players with a better or
-- equal score, whether the client must add players outside the tier}. `ahead` counts the players who rank
-- before this key, or is -1 beyond the exact cutoff. `is_stored` means that the key is a stored player's.
function rank_counts.count_at_key(period, sort_value, member, is_stored)
  local state = period.state
  local low, high, ahead = state.tier_size, state.tier_size, -1
  if sort_value <= state.admission_cutoff then
    local ranked = members.get_ranked_part(member)
    periods.decode_full_state(period)
    low, high = order.get_tie_range(period.tier_key, sort_value)
    if not order.is_key_less(state.exact_cutoff, state.exact_member, sort_value, ranked) then
      local is_untied = is_stored and high - low == 1 and sort_value < state.exact_cutoff
      ahead = is_untied and low or order.find_index(period.tier_key, ranked, low, high)
    end
  end
  local includes_outside = sort_value >= state.exact_cutoff and state.log_bytes > 0
  period.needs_log_counts = period.needs_log_counts or includes_outside
  return { sort_value, member, ahead, low, high, includes_outside }
end

-- Returns the rank counts of a player's record, or false if there is no record.
function rank_counts.count_at_record(period, encoded_id, record)
  if not record or period.state.drop_cursor then
    return false
  end
  return rank_counts.count_at_key(
    period,
    records.get_sort_value(record),
    members.build_member(encoded_id, record),
    true
  )
end

-- Returns the shard counts that accompany rank counts in a reply: {player count, tier size, log tail,
-- summary}. See log.read_missing_data for the last two.
function rank_counts.get_shard_counts(period)
  local state = period.state
  if period.needs_log_counts then
    return { state.player_count, state.tier_size, require("log").read_missing_data(period) }
  end
  return { state.player_count, state.tier_size, false, false }
end

return rank_counts
