-- Encodes and decodes a record, which is all that a period stores about one player besides the id:
--   | tag | sort value | second metric | timestamp | assignment times | segment codes |
-- The low four bits of the tag give the sort value's type: 1 to 7 for an integer of that many bytes, 8 for a
-- double, and 9 to 15 for thousandths in (tag - 8) bytes. The high four bits count the 2-byte segment codes.
-- The timestamp is in microseconds since the board's creation and has fewer than 8 bytes. Each assignment
-- time (see assignment_times.lua) has 8. storage/codec/records.py reads the same format.
local shard = require("shard")

local records = {}
local rules = shard.rules
local unpack_struct, byte = struct.unpack, string.byte
local NUMBER_FORMATS = { "<i1", "<i2", "<i3", "<i4", "<i5", "<i6", "<i7", "<d" }

-- Returns the number of bytes that a signed integer needs, but at least `min_bytes`.
local function get_integer_width(integer, min_bytes)
  local limit = math.ldexp(0.5, 8 * min_bytes)
  while integer >= limit or -integer >= limit do
    min_bytes, limit = min_bytes + 1, limit * 256
  end
  return min_bytes
end

-- Returns a record. `is_cancelled` marks a total that has come back to zero. It is stored as thousandths,
-- which distinguishes it from a total to which only zeros were added. `times` is the stored form of the
-- assignment times. If `old_record` is given, its tag is kept where the value fits, because a page can
-- overwrite an entry in place only with one of the same layout.
function records.encode_record(sort_value, tiebreak, timestamp_us, is_cancelled, codes, times, old_record)
  local old_tag = old_record and byte(old_record) % 16 or 2
  local tag, number = 8, sort_value
  if sort_value == 0 and not is_cancelled or (sort_value % 1 == 0 and sort_value ~= 0 and old_tag < 8) then
    tag = get_integer_width(sort_value, old_tag < 8 and old_tag or 2)
  elseif old_tag ~= 8 or sort_value == 0 then
    local thousandths = math.floor(sort_value * 1000 + 0.5)
    if thousandths / 1000 == sort_value and math.abs(thousandths) < 2 ^ 53 then
      tag, number = 8 + get_integer_width(thousandths, old_tag > 8 and old_tag - 8 or 2), thousandths
    end
  end
  timestamp_us = timestamp_us - rules.epoch_us
  local format = "<B" .. NUMBER_FORMATS[tag > 8 and tag - 8 or tag] .. "c0"
  if rules.has_timestamps then
    -- Five bytes cover six days, so a young board's records do not widen again and again.
    format = format .. NUMBER_FORMATS[get_integer_width(timestamp_us, 5)]
  end
  if codes then
    return struct.pack(format, tag + 8 * #codes, number, tiebreak or "", timestamp_us)
      .. (times or "")
      .. codes
  end
  return struct.pack(format, tag, number, tiebreak or "", timestamp_us)
end

-- Returns the segment codes of a record, which may be false.
function records.get_codes(record)
  local tag = record and byte(record) or 0
  return tag < 16 and "" or string.sub(record, (tag % 16 - tag) / 8)
end

function records.get_sort_value(record)
  local tag = byte(record) % 16
  if tag > 8 then
    return unpack_struct(NUMBER_FORMATS[tag - 8], record, 2) / 1000
  end
  return (unpack_struct(NUMBER_FORMATS[tag], record, 2))
end

-- Returns whether a total is zero because nothing but zeros has been added to it.
function records.is_plain_zero(record)
  return byte(record) % 16 < 8 and records.get_sort_value(record) == 0
end

-- Returns the second metric ("" if there is none) and the timestamp (false if there is none).
-- `with_times` adds the stored assignment times.
function records.decode_tail(record, with_times)
  local tag, tiebreak = byte(record) % 16, ""
  local last = #record - (byte(record) - tag) / 8
  local offset = (tag > 8 and tag - 8 or tag) + 2
  if rules.tiebreak then
    tiebreak, offset = string.sub(record, offset, offset + 7), offset + 8
  end
  local timestamp_bytes = (last - offset + 1) % 8
  local timestamp_us = timestamp_bytes > 0
    and unpack_struct(NUMBER_FORMATS[timestamp_bytes], record, offset) + rules.epoch_us
  return tiebreak, timestamp_us, with_times and string.sub(record, offset + timestamp_bytes, last)
end

return records
