-- Returns up to `count` players on each side of a sort key, from the tier and from the neighbour sample.
-- Keys and arguments: see shard.lua. Request: periods (one), count, and either `sort_value` and `member`, or
-- the `encoded_id` of one of this shard's players.
-- Payload: {shard counts, the exact cutoff, that player's rank counts, tier rows, the index of the first tier
-- row, the rank counts of the first and the last tier row, sample rows}. Rows alternate members and sort
-- values as text. Only the first three values are present if the player does not exist.
local order = require("order")
local periods = require("period")
local rank_counts = require("rank_counts")

local function read_range_around(key, index, count)
  local first_index = math.max(0, index - count)
  return redis.call("ZRANGE", key, first_index, index + count, "WITHSCORES"), first_index
end

return periods.run_read(function(period, request)
  local state, sort_value, member, player_counts = period.state, request.sort_value, request.member, false
  local cutoff = { state.exact_cutoff, state.exact_member }
  if request.encoded_id then
    local keys = period.row_key_offset and { KEYS[period.row_key_offset + 1] }
    keys = keys or require("buckets").locate_records(period, { request.encoded_id }, 0)
    player_counts = keys
      and rank_counts.count_at_record(
        period,
        request.encoded_id,
        require("record_store").get_record(keys[1], request.encoded_id)
      )
    if not player_counts then
      return keys and { rank_counts.get_shard_counts(period), cutoff, false }
    end
    sort_value, member = player_counts[1], player_counts[2]
  end
  local index, tier_rows, first_index, sample_rows = state.tier_size, {}, 0, {}
  if sort_value <= state.admission_cutoff then
    index = order.find_index(period.tier_key, member, order.get_tie_range(period.tier_key, sort_value))
  end
  if
    index + request.count >= state.tier_size and state.player_count > state.tier_size
    or sort_value >= state.exact_cutoff
  then
    local key = period.key_prefix .. "sample"
    local sample_index = order.find_index(key, member, order.get_tie_range(key, sort_value))
    sample_rows, period.needs_log_counts =
      read_range_around(key, sample_index, request.count), state.log_bytes > 0
    -- The tier's last players are needed only if the sample has too few players before the key.
    index = (sample_index < request.count or sort_value <= state.admission_cutoff) and index
  end
  if index then
    tier_rows, first_index = read_range_around(period.tier_key, index, request.count)
  end
  local end_counts = tier_rows[1]
      and { rank_counts.count_at_key(period, tonumber(tier_rows[2]), tier_rows[1]) }
    or {}
  end_counts[2] = tier_rows[1]
    and rank_counts.count_at_key(period, tonumber(tier_rows[#tier_rows]), tier_rows[#tier_rows - 1])
  return {
    rank_counts.get_shard_counts(period),
    cutoff,
    player_counts,
    tier_rows,
    first_index,
    end_counts,
    sample_rows,
  }
end)
