-- A record's *assignment* is its segment codes and, for each dimension, the time at which the value was last
-- set or cleared. The later time wins, so the result does not depend on the order of arrival.
--
-- In a script, `times` is a list by dimension, or one number that applies to each dimension with a code. A
-- record stores the times as little-endian doubles between its timestamp and its codes:
--   none      the number is the record's timestamp, or the board's creation time if it has no timestamp
--   one       the number
--   several   the list
-- storage/codec/assignment_times.py is the Python implementation of this format.
local shard = require("shard")
local records = require("record")

local assignment_times = { NEVER = -math.huge }
local rules, sub, NEVER, NO_CODE = shard.rules, string.sub, assignment_times.NEVER, "\0\0"

local function get_dimension(codes, times, dimension)
  local code = sub(codes, 2 * dimension - 1, 2 * dimension)
  code = code == "" and NO_CODE or code
  if type(times) == "table" then
    return code, times[dimension] or NEVER
  end
  return code, code == NO_CODE and NEVER or times
end

-- Returns the codes, the times and the packed times of `record`, which may be false.
function assignment_times.decode_assignment(record)
  if not record then
    return "", NEVER, ""
  end
  local codes, _, timestamp_us, packed = records.get_codes(record), records.decode_tail(record, true)
  if packed == "" then
    return codes, timestamp_us or rules.epoch_us, packed
  elseif #packed == 8 then
    return codes, struct.unpack("<d", packed), packed
  end
  local times = {}
  for dimension = 1, #packed / 8 do
    times[dimension] = struct.unpack("<d", packed, 8 * dimension - 7)
  end
  return codes, times, packed
end

-- Returns the shortest stored form of `times` for a record with `timestamp_us`.
function assignment_times.pack_times(codes, times, timestamp_us)
  if type(times) == "table" then
    local common_time, is_uniform, last = nil, true, 2
    for dimension = 1, math.max(#times, #codes / 2) do
      local code, time_us = get_dimension(codes, times, dimension)
      common_time = common_time or (code ~= NO_CODE and time_us)
      is_uniform = is_uniform and time_us == (code == NO_CODE and NEVER or common_time)
      last = time_us > NEVER and math.max(last, dimension) or last
    end
    if not is_uniform then
      local packed = ""
      for dimension = 1, last do
        packed = packed .. struct.pack("<d", times[dimension] or NEVER)
      end
      return packed
    end
    times = common_time
  end
  return (codes == "" or times == (rules.has_timestamps and timestamp_us or rules.epoch_us)) and ""
    or struct.pack("<d", times)
end

-- Returns `record` with the given assignment, and the packed form of `times`.
function assignment_times.replace_assignment(record, codes, times)
  local _, timestamp_us, old_packed = records.decode_tail(record, true)
  local packed = assignment_times.pack_times(codes, times, timestamp_us)
  local score = sub(record, 2, #record - #records.get_codes(record) - #old_packed)
  return string.char(string.byte(record) % 16 + 8 * #codes) .. score .. packed .. codes, packed
end

function assignment_times.get_latest_time(times)
  return type(times) == "table" and math.max(unpack(times)) or times
end

-- `times` with NEVER in place of those after `limit_us`.
function assignment_times.discard_times_after(times, limit_us)
  if type(times) ~= "table" then
    return times <= limit_us and times or NEVER
  end
  local kept = {}
  for dimension, time_us in ipairs(times) do
    kept[dimension] = time_us <= limit_us and time_us or NEVER
  end
  return kept
end

-- Returns whether `code` replaces an `old_code` with the same time. Arrival order and codes differ between
-- regions, so a board with regions compares the labels.
local function wins_tie(dimension, code, old_code, time_us)
  if not rules.regions then
    return time_us > NEVER or old_code == NO_CODE
  end
  local segment_values, number = require("segment_values"), string.char(dimension - 1)
  return require("order").is_bytes_less(
    segment_values.get_label(number .. old_code),
    segment_values.get_label(number .. code)
  )
end

-- Merges a new assignment into an old one. Returns `codes` and `times` themselves if nothing changes.
function assignment_times.merge_assignments(codes, times, new_codes, new_times)
  if type(times) == "number" and type(new_times) == "number" then
    if new_codes == "" or (new_codes == codes and new_times <= times) then
      return codes, times
    elseif codes == "" or new_codes == codes then
      return new_codes, new_times
    end
  end
  local merged_codes, merged_times, changed = "", {}, false
  for dimension = require("segment_rules").dimensions, 1, -1 do
    local code, time_us = get_dimension(codes, times, dimension)
    local new_code, new_time_us = get_dimension(new_codes, new_times, dimension)
    local is_tie = new_time_us == time_us and new_code ~= code
    if new_time_us > time_us or (is_tie and wins_tie(dimension, new_code, code, time_us)) then
      code, time_us, changed = new_code, new_time_us, true
    end
    merged_times[dimension] = time_us
    if merged_codes ~= "" or code ~= NO_CODE then
      merged_codes = code .. merged_codes
    end
  end
  shard.work = shard.work + 3
  return merged_codes, changed and merged_times or times
end

-- Returns `record` with the merged assignments of the records `first` and `second`. Either may be false.
function assignment_times.merge_records(record, first, second)
  local codes, times = assignment_times.decode_assignment(first)
  local second_codes, second_times = assignment_times.decode_assignment(second)
  return (
    assignment_times.replace_assignment(
      record,
      assignment_times.merge_assignments(codes, times, second_codes, second_times)
    )
  )
end

return assignment_times
