-- Visits a period's records in hash order, a page at a time, for tasks that must be atomic with their cursor.
local shard = require("shard")
local buckets = require("buckets")
local page = require("page")
local packed_ids = require("packed_ids")

local record_scan = { declared_keys = {} }
for _, key in ipairs(KEYS) do
  record_scan.declared_keys[key] = true
end

-- Calls visit_record(encoded_id, record) from `cursor` on, while the work budget and the declared keys last,
-- and after_bucket() after each bucket. If is_relevant(record) is given, only the ids of the records that it
-- accepts are unpacked and visited. Returns the next cursor, which is buckets.HASH_SPACE at the end.
function record_scan.scan_buckets(period, cursor, visit_record, after_bucket, is_relevant)
  local function visit_entry(template, suffix, record)
    if not is_relevant or is_relevant(record) then
      visit_record(packed_ids.unpack_id(template, suffix), record)
      shard.work = shard.work + 1.5
    end
  end
  while cursor < buckets.HASH_SPACE and shard.work < shard.WORK_BUDGET do
    local start, width = buckets.get_range(cursor, buckets.get_geometry(period.state.bucket_count))
    local key = buckets.format_key(period, start)
    if not record_scan.declared_keys[key] then
      break
    end
    local entry_count = page.visit_entries(redis.call("GET", key), visit_entry)
    cursor, shard.work = start + width, shard.work + 3 + entry_count * 0.8
    if after_bucket then
      after_bucket()
    end
  end
  return cursor
end

return record_scan
