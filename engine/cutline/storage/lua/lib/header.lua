-- A period's state starts with a header of fixed width. It has all that an ordinary write or read needs, so
-- they can leave the rest of the state packed. period.lua handles the whole state.
local shard = require("shard")

local header = { STRUCT_FORMAT = "<BBIIIdc8IIIddd", BYTES = 66, FORMAT = 3, PLAYERS_PER_BUCKET = 96 }
local rules = shard.rules

-- Returns the number of players above which more buckets are due. Splits are made a few at a time.
function header.get_split_threshold(bucket_count)
  return header.PLAYERS_PER_BUCKET * (bucket_count < 128 and bucket_count * 1.125 or bucket_count + 16)
end

-- Returns whether these values make a split, a trim or a refill due, or leave the counts without players.
function header.has_due_work(player_count, tier_size, bucket_count, exact_cutoff)
  if
    tier_size > rules.tier_capacity
    or (rules.track and player_count > header.get_split_threshold(bucket_count))
  then
    return true
  elseif tier_size == player_count then
    return exact_cutoff < math.huge
  end
  return tier_size < rules.refill_threshold
end

--% if not is_prepared
-- Returns a period's working state. `assumptions` is what the caller believes: {name, bucket count,
-- rebuilding, row key offset, log length, log checksum}, of which the last three may be absent. With the row
-- key offset, KEYS[offset + row] is each row's bucket. `stored_state` is given if it has been read already.
function header.open_period(assumptions, stored_state)
  local key_prefix = shard.key_prefix .. assumptions[1] .. ":"
  if stored_state == nil then
    stored_state = redis.call("GET", key_prefix .. "state")
  end
  local period = {
    name = assumptions[1],
    assumptions = assumptions,
    key_prefix = key_prefix,
    stored_state = stored_state,
    state = false,
    is_fully_decoded = false,
    row_key_offset = false,
    changed = false,
    log_entries = false,
    appended = false,
    old_log_checksum = false,
    compaction_due = false,
  }
  local is_header_sufficient = stored_state and string.byte(stored_state) <= header.FORMAT
  if is_header_sufficient then
    -- stylua: ignore
    local format, flag, player_count, fraction_count, log_bytes, change_count, log_checksum, bucket_count,
      tier_size, stride, admission_cutoff, exact_cutoff, top_cutoff =
      struct.unpack(header.STRUCT_FORMAT, stored_state)
    period.state = {
      player_count = player_count,
      fraction_count = fraction_count,
      log_bytes = log_bytes,
      change_count = change_count,
      log_checksum = log_checksum,
      bucket_count = bucket_count,
      tier_size = tier_size,
      stride = stride,
      admission_cutoff = admission_cutoff,
      exact_cutoff = exact_cutoff,
      top_cutoff = top_cutoff,
    }
    -- A change of `exact` makes work due without touching the state.
    is_header_sufficient = flag == 0
      and format == header.FORMAT
      and not header.has_due_work(player_count, tier_size, bucket_count, exact_cutoff)
  end
  if not is_header_sufficient or assumptions[2] ~= period.state.bucket_count then
    require("period").decode_full_state(period)
  end
  period.row_key_offset = assumptions[2] == period.state.bucket_count and assumptions[4]
  return period
end
--% endif

return header
