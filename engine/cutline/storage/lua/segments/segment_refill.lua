-- Refills the tiers of all the segments that a partitioning has marked, in one scan of the records. Each
-- record that may belong in such a tier is logged as a change to itself, and clients add it when they read
-- the log.
local shard = require("shard")
local records = require("record")
local buckets = require("buckets")
local record_scan = require("record_scan")
local segment_log = require("segment_log")

local segment_refill = {}

function segment_refill.run_step(period)
  local state, ranges, ranges_by_codes = period.state, {}, {}

  -- Returns the range of sort values between a segment's two cutoffs, or false if it is not being refilled.
  local function get_refill_range(dimension, code)
    local name = dimension .. code
    if ranges[name] == nil then
      local entry = redis.call("HGET", period.key_prefix .. "segments:" .. dimension, code)
      ranges[name] = entry and string.byte(entry) == 1 and { struct.unpack("<dd", entry, 2) }
      shard.work = shard.work + 2
    end
    return ranges[name]
  end

  state.segment_refill_cursor = record_scan.scan_buckets(
    period,
    state.segment_refill_cursor,
    function(encoded_id, record)
      local codes = records.get_codes(record)
      local record_ranges = ranges_by_codes[codes]
      if not record_ranges then
        record_ranges = {}
        for dimension = 0, #codes / 2 - 1 do
          record_ranges[#record_ranges + 1] = get_refill_range(
            dimension,
            string.sub(codes, 2 * dimension + 1, 2 * dimension + 2)
          ) or nil
        end
        ranges_by_codes[codes], shard.work = record_ranges, shard.work + #codes / 4
      end
      local sort_value = record_ranges[1] and records.get_sort_value(record)
      for i = 1, #record_ranges do
        if sort_value >= record_ranges[i][1] and sort_value <= record_ranges[i][2] then
          shard.work = shard.work + 1
          return segment_log.add_change(period, sort_value, sort_value, encoded_id, record, record)
        end
      end
    end
  )
  if period.segment_changes or state.segment_refill_cursor == buckets.HASH_SPACE then
    segment_log.flush_changes(period, state.segment_refill_cursor == buckets.HASH_SPACE)
  end
end

return segment_refill
